from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
STORED_HOMES_DIRECTORY = REPOSITORY_ROOT / "tests/support/stored_homes"
