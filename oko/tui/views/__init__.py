"""Pure functions from the state to lines of styled text."""
