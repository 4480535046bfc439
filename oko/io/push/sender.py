"""Sends a push to one URL, through a worker process, and remembers which URLs fail."""

import json
import os
import stat
import subprocess
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import trio

from oko.core.errors import Refusal
from oko.core.inbox.push import PushMessage, PushResult, PushStatus
from oko.core.inbox.push_settings import format_url_label
from oko.core.shell import quote_argument
from oko.io.storage.config import load_config
from oko.io.system.environment import strip_oko_variables
from oko.io.system.home import Home
from oko.io.system.own_program import build_module_command
from oko.io.system.processes import kill_process_group
from oko.io.system.timeouts import Timeouts


class PushSender:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._causes_by_url: dict[str, str | None] = {}  # of each URL's last attempt

    async def send_push(self, url: str, message: PushMessage) -> str | None:
        """Returns the cause of a failure, which holds no part of `url`."""
        cause = self._causes_by_url[url] = await run_worker(url, message)
        return cause

    def get_status(self) -> PushStatus | None:
        """None if `notifyUrls` is not set. Raises Refusal if the configuration cannot be read."""
        if not (urls := load_config(self._home).notify_urls):
            return None
        problems = []
        try:
            require_apprise()
        except Refusal as refusal:
            problems.append(str(refusal))
        if _is_accessible_to_others(path := self._home.get_path("config.toml")):
            problems.append(
                f"other users can access {path}, whose notifyUrls are secrets; "
                f"run `chmod 600 {quote_argument(path)}`"
            )
        results = (PushResult(format_url_label(urls, url), self._causes_by_url.get(url)) for url in urls)
        return PushStatus(len(urls), [result for result in results if result.cause], problems)


def require_apprise() -> None:
    if find_spec("apprise") is None:
        raise Refusal(
            "notifyUrls requires Apprise; install Oko with its `push` extra, as in `pip install '.[push]'`"
        )


async def run_worker(url: str, message: PushMessage) -> str | None:
    """`url` goes through a pipe, since other users can read a process's arguments."""
    request = {"url": url, "title": message.title, "body": message.body, "timeout": Timeouts.push}
    with trio.move_on_after(Timeouts.push):
        try:
            process = await trio.run_process(
                build_module_command("oko.io.push.worker"),
                stdin=json.dumps(request).encode(),
                capture_stdout=True,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=strip_oko_variables(os.environ),
                check=False,
                start_new_session=True,
                deliver_cancel=kill_process_group,
            )
        except OSError as error:
            return f"the push process cannot be started: {error.strerror}"
        if process.returncode == 0:
            with suppress(ValueError):
                cause: str | None = json.loads(process.stdout.rstrip().rpartition(b"\n")[2])
                return cause
        return f"the push process exited with status {process.returncode} and no result"
    return f"no result within {Timeouts.push:g} s"


def _is_accessible_to_others(path: str) -> bool:
    """A private directory protects its files, but not the target of a symlink in it."""
    with suppress(OSError):
        real_path = Path(path).resolve()
        return bool(real_path.stat().st_mode & 0o066) and all(
            directory.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for directory in real_path.parents
        )
    return False
