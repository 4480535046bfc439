"""`python -m oko`."""

from oko.cli.main import run

run()
