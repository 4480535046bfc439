"""Runs the demo agent. The driver starts this file with `python -I -S`, which skips site-packages."""

import os
import sys

lazy from oko.demo_agent.agent import main

if __name__ == "__main__":
    sys.path.append(os.path.abspath(f"{__file__}/../../../.."))
    main()
