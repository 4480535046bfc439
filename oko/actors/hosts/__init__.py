"""The local end of the links to hosts."""
