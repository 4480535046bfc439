"""Builds the dashboard's bundle into the package. The wheel holds it, and git does not."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class DashboardBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("npm"):
            raise SystemExit("building Oko's dashboard needs Node.js 26, and `npm` is not on the PATH")
        directory = Path(self.root, "dashboard")
        # `--omit` would also remove the linters from a developer's checkout.
        omit_flags = [] if directory.joinpath("node_modules/typescript").exists() else ["--omit=dev"]
        subprocess.run(["npm", "install", "--no-save", *omit_flags], cwd=directory, check=True)
        subprocess.run(["npm", "run", "build"], cwd=directory, check=True)
