"""The commands' renderers and handlers, by first word. A module's docstring is its line in `oko --help`."""
