"""A git repository with demo agents that work in its worktrees."""

import shlex
import subprocess
from pathlib import Path

import pytest

GIT_CONFIG = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"


class Checkout:
    def __init__(self, path, env):
        self.path, self.env = Path(path), env

    def git(self, *args, cwd=None):
        result = subprocess.run(
            ["git", *map(str, args)], cwd=cwd or self.path, env=self.env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def initialize_repository(self, files=None):
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q")
        self.commit_files({"README": "one\ntwo\nthree\n"} | (files or {}))
        return self

    def write_files(self, files, cwd=None):
        for name, content in files.items():
            path = Path(cwd or self.path) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)

    def commit_files(self, files, cwd=None, message=None):
        self.write_files(files, cwd)
        self.git("add", "--force", "--", *files, cwd=cwd)
        self.git("commit", "-qm", message or f"Write {', '.join(files)}", cwd=cwd)
        return self.git("rev-parse", "HEAD", cwd=cwd)

    def get_worktree(self, name):
        return self.path / ".worktrees" / name

    def list_worktrees(self):
        lines = self.git("worktree", "list", "--porcelain").splitlines()
        return [Path(line).name for line in lines if line.startswith("worktree ")][1:]


class WorkRepository(Checkout):
    """`oko.project`."""

    def __init__(self, oko):
        super().__init__(oko.project, oko.env)
        self.oko = oko
        (oko.home / ".gitconfig").write_text(GIT_CONFIG)

    def trust_settings(self, **settings):
        lines = (f"{key} = '''{value}'''\n" for key, value in settings.items())
        self.commit_files({".oko.toml": "".join(lines)})
        self.oko.get_output("trust")

    def start_task(self, name, *args, text="A task", **options):
        """Starts a demo agent in a worktree, and returns its row once its first turn has ended."""
        (agent,) = self.oko.get_json("new", text, "--harness", "demo", "--name", name, *args, **options)[
            "agents"
        ]
        self.oko.register_for_cleanup(agent)
        self.oko.wait_until_idle(name)
        return agent

    def start_committed_task(self, name, files, *args):
        agent = self.start_task(name, *args)
        self.commit_files(files, cwd=agent["worktree"])
        return agent

    def get_item(self, agent):
        return self.oko.get_json("defects", "show", agent["work"])


def format_commit_step(path, content):
    """A demo agent's step."""
    return f"run: echo {shlex.quote(content)} > {path} && git add {path} && git commit -qm 'Write {path}'"


@pytest.fixture
def project(oko):
    return WorkRepository(oko).initialize_repository()
