"""`index.db`, a cache: each transcript's read position, and the full-text index."""
