"""The real agent CLIs, set up in a throwaway home to connect only to a scripted model.

    @needs_real_clis
    def test_something(tmp_path):
        with ModelServer() as model:
            clis = RealClis(tmp_path / "home", tmp_path / "project", model.url)
            run(["oko", "sessions", "start", "--harness", "codex", "--", *clis.get_arguments("codex")],
                env=clis.env, cwd=clis.project)
            assert clis.read_operator_texts("codex") == [...]

`env` is a complete environment for all of them. With `get_arguments(harness)` shell calls need no approval.
With `asks_permission=True`, `Step(shell="touch x", approval=True)` opens a permission dialog.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.clis import PROFILES
from tests.support.oko import end

HARNESS_NAMES = tuple(PROFILES)
INSTALL_DIRECTORY = Path(__file__).parents[2] / ".build" / os.environ.get("OKO_TEST_CLIS", "agent-clis")
UNREACHABLE_PROXY = "http://127.0.0.1:9"
DAEMON_ARGUMENTS = {*profile.daemon_arguments for profile in PROFILES.values()}


def needs_real_clis(test):
    """Marks a test, or a class of them, `real`, and skips it where the CLIs are not installed."""
    is_missing = not (INSTALL_DIRECTORY / "installed.json").exists() or not shutil.which("node")
    reason = "the agent CLIs are not installed: run tests/agent-clis/install, which needs Node"
    return pytest.mark.real(pytest.mark.skipif(is_missing, reason=reason)(test))


class RealClis:
    def __init__(self, home, project, model_url):
        self.home, self.project = Path(home).resolve(), Path(project).resolve()
        self.project.mkdir(parents=True, exist_ok=True)
        (self.home / "tmp").mkdir(parents=True, exist_ok=True)
        self.env = self._build_environment(model_url)
        self._write_configuration(model_url)

    def reduce_startup_cost(self):
        """Selects the bytecode build of OMP. The benchmarks run each CLI as npm installs it."""
        self.env["PATH"] = f"{INSTALL_DIRECTORY / 'compiled'}{os.pathsep}{self.env['PATH']}"
        self.env["BUN_JSC_useDFGJIT"] = "0"  # no test runs long enough to gain from the optimising compiler
        self.merge_settings({**profile.startup_cache_files for profile in PROFILES.values()})

    def get_profile(self, harness):
        return PROFILES[harness]

    def get_arguments(self, harness, asks_permission=False):
        return PROFILES[harness].get_arguments(self.home, asks_permission)

    def merge_settings(self, files):
        """`files` maps home-relative paths to text to append, or to top-level JSON keys to update."""
        for name, content in files.items():
            path = self.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            existing_text = path.read_text() if path.exists() else ""
            is_text = isinstance(content, str)
            path.write_text(
                f"{existing_text}\n{content}"
                if is_text
                else json.dumps(json.loads(existing_text or "{}") | content)
            )

    def list_daemons(self):
        """The detached processes that the CLIs have started for this home."""
        daemons = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if DAEMON_ARGUMENTS & set(process.cmdline()) and process.environ().get("HOME") == str(
                    self.home
                ):
                    daemons.append(process)
        return daemons

    def end_daemons(self):
        """Kills the daemons, which would otherwise write to the home directory during its deletion."""
        while daemons := self.list_daemons():
            for daemon in daemons:
                with suppress(psutil.Error, ProcessLookupError):
                    for member in [daemon, *daemon.children(recursive=True)]:
                        with suppress(psutil.Error, ProcessLookupError):
                            end(member.pid)

    def list_transcripts(self, harness, session=""):
        return PROFILES[harness].list_transcripts(self.home, session)

    def read_operator_texts(self, harness, session=""):
        """Returns the operator messages of `session`, or of all sessions, parsed without Oko's code."""
        return PROFILES[harness].read_operator_texts(self.home, session)

    def _build_environment(self, model_url):
        node = Path(shutil.which("node") or "/usr/bin/node").parent
        proxy_variables = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], UNREACHABLE_PROXY)
        proxy_variables["NO_PROXY"] = "127.0.0.1,localhost"
        return {
            "HOME": str(self.home),
            "TMPDIR": str(self.home / "tmp"),
            "PATH": os.pathsep.join(
                [str(INSTALL_DIRECTORY / "node_modules/.bin"), str(node), "/usr/bin", "/bin"]
            ),
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            **proxy_variables,
            **{name.lower(): value for name, value in proxy_variables.items()},
            **{**profile.build_environment(self.home, model_url) for profile in PROFILES.values()},
            "NODE_COMPILE_CACHE": str(INSTALL_DIRECTORY / "compile-cache"),
        }

    def _write_configuration(self, model_url):
        files = {**profile.build_files(self.home, self.project, model_url) for profile in PROFILES.values()}
        for name, content in files.items():
            path = self.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
