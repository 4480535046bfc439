"""The demo agent's command lines and variables."""

import os
import sys
from collections.abc import Sequence

from oko.harness.traits import ProcessTraits

_AGENT_PATH = os.path.join(os.path.dirname(__file__), "agent.py")


class DemoTraits(ProcessTraits):
    command = (sys.executable, "-I", "-S", _AGENT_PATH)

    def is_program(self, argv: Sequence[str]) -> bool:
        return _AGENT_PATH in argv
