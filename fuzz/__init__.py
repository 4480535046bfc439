"""Fuzzers of Oko's own parsers. Importing this gives the process a temporary home."""

import os
import tempfile
from pathlib import Path

WORK_DIRECTORY = Path(tempfile.mkdtemp(prefix="oko-fuzz-"))

os.environ.clear()
os.environ.update(HOME=str(WORK_DIRECTORY), PATH="/usr/bin:/bin", LANG="C.UTF-8")
os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = str(WORK_DIRECTORY / "hypothesis")
