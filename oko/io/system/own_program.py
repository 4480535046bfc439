"""The command line that runs this installation of Oko from an agent's process."""

import sys


def build_module_command(module: str) -> list[str]:
    """-E and -P keep PYTHONPATH and the working directory, where an agent may write, off `sys.path`."""
    return [sys.executable, "-E", "-P", "-m", module]
