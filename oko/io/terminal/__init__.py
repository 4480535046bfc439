"""The terminal emulator, and the files of one terminal."""
