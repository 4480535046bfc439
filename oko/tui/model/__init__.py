"""The state of the terminal UI. No I/O, no clock and no Textual."""
