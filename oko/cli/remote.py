"""Runs a command on a host, through the same SSH connection as the service's link."""

import codecs
import os
import select
import subprocess
import sys
from contextlib import suppress
lazy from collections.abc import Sequence
lazy from typing import Any, TextIO

from oko.cli.command_registry import find_command
from oko.cli.dispatch import call_method
from oko.cli.parser import Args
from oko.core.errors import Refusal, UsageError
from oko.core.hosts.addresses import build_unknown_host_error, split_address
from oko.core.limits import MAX_BANNER_BYTES
from oko.core.shell import quote_argument
from oko.core.text import escape_control_characters
from oko.io.hosts.ssh import SSH_FAILURE_STATUS, OutputStart, SshTarget
from oko.io.hosts.summaries import read_host_names
from oko.io.registers.names import read_agent_names
from oko.io.system.home import Home

_HOST_OPTION = "--host"
_TERMINAL_COMMANDS = frozenset({"attach", "exec", "next", "sessions attach", "ui", "watch"})
_BINARY_COMMANDS = frozenset({"diff", "exec"})  # a pipe gets their exact bytes
_EXIT_POLL_SECONDS = 0.05
# Leaves the alternate screen, and turns off the modes that a lost session could not.
_RESET_TERMINAL = (
    "\x1b[?1049l\x1b[?2004l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[<u\x1b[?25h\x1b[m\r\n"
)


def extract_host(argv: list[str]) -> tuple[str | None, list[str]]:
    """Returns the value of `--host` and the other arguments, unless the command declares that option."""
    host_words: list[str] = []
    if argv[0].partition("=")[0] == _HOST_OPTION:
        word_count = 1 if "=" in argv[0] else 2
        host_words, argv = argv[:word_count], argv[word_count:]
    if command := find_command(argv):
        option_specs, index = dict(command.arguments), len(command.words)
        if _HOST_OPTION in option_specs:
            return None, [*argv[:index], *host_words, *argv[index:]]
        while not host_words and index < len(argv) and (token := argv[index]) != "--":
            if token.partition("=")[0] == _HOST_OPTION:
                end_index = index + (1 if "=" in token else 2)
                host_words, argv = argv[index:end_index], argv[:index] + argv[end_index:]
            spec = option_specs.get(token) if token.startswith("-") else None
            index += 2 if spec and spec.get("action") != "store_true" else 1  # a value stays text
    if not host_words:
        return None, argv
    if not (host := "=".join(host_words).partition("=")[2]) or host.startswith("-"):
        raise UsageError("oko --host requires <host>; `oko hosts list` shows the hosts")
    return host, argv


def split_remote_target(address: str) -> tuple[str, str | None]:
    """As `split_address`, but only for a stored host. A stored local name has priority."""
    home, (identifier, host) = Home.from_environment(), split_address(address)
    if host in read_host_names(home) and address not in read_agent_names(home, include_ended=True):
        return identifier, host
    return address, None


def list_hosts(args: Args | None) -> list[Any]:
    """Refuses a session, which therefore gets no host's connection."""
    default_args = Args(socket=None, method=None)
    return list(call_method(args or default_args, "hosts.list")["hosts"])


def find_host(args: Args | None, name: str) -> Any:
    for host in list_hosts(args):
        if host["name"] == name.lower():
            return host
    raise build_unknown_host_error(name)


def build_target(host: Any) -> SshTarget:
    """`host` is a row of `hosts.list`."""
    return SshTarget(Home.from_environment(), host["name"], host["destination"], host["command"])


def run_on_host(args: Args | None, host: str, argv: Sequence[str]) -> int:
    """Returns the command's exit code. Only a terminal session's output passes unescaped to a terminal."""
    target, command = build_target(find_host(args, host)), find_command(list(argv))
    words = " ".join(command.words) if command else "" if argv else "ui"
    has_tty = os.isatty(0) and os.isatty(1) and words in _TERMINAL_COMMANDS
    # An attachment needs no profile, which would only delay it.
    remote_argv = argv if words.endswith("attach") else ["hosts", "run", "--", *argv]
    ssh_argv = target.build_oko_command(remote_argv, has_tty=has_tty, can_prompt=True)
    if not has_tty:
        return _run_with_escaped_output(target, ssh_argv, is_binary=words in _BINARY_COMMANDS)
    with start_ssh(target, ssh_argv) as process:
        if process.wait() == SSH_FAILURE_STATUS:
            print(_RESET_TERMINAL, end="", flush=True)
        return process.returncode


def log_in(target: SshTarget) -> None:
    """`ssh` prompts at the terminal if it must. Its connection then stays up for the service."""
    if _run_with_escaped_output(target, target.build_login_command(), is_binary=False):
        raise Refusal(
            f"ssh cannot log in to {target.destination}. `ssh {quote_argument(target.destination)}` must "
            "work first; a new host key and a second factor need a terminal"
        )


def has_master_connection(target: SshTarget) -> bool:
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return start_ssh(target, target.build_check_command(), **streams).wait() == 0


def start_ssh(target: SshTarget, argv: list[str], **popen_options: Any) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(argv, cwd=target.get_directory(), **popen_options)
    except OSError as error:
        raise Refusal(f"ssh cannot be run: {error}; hosts need OpenSSH 8.7 or later") from error


class _OutputCopier:
    def __init__(self, stream: TextIO, *, is_verbatim: bool) -> None:
        self._stream = stream
        self._decoder = None if is_verbatim else codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write_bytes(self, data: bytes) -> None:
        if self._decoder:
            self._stream.write(escape_control_characters(self._decoder.decode(data).replace("\r\n", "\n")))
        else:
            self._stream.buffer.write(data)
        self._stream.flush()


def _run_with_escaped_output(target: SshTarget, argv: list[str], *, is_binary: bool) -> int:
    """A file gets the exact bytes, and so does a pipe unless it may end at a terminal."""
    is_verbatim = not os.isatty(1) and (is_binary or sys.stdout.seekable() or not os.isatty(2))
    output_start = OutputStart(MAX_BANNER_BYTES)
    with start_ssh(target, argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        copiers = {
            process.stdout.fileno(): _OutputCopier(sys.stdout, is_verbatim=is_verbatim),
            process.stderr.fileno(): _OutputCopier(sys.stderr, is_verbatim=False),
        }
        try:
            while copiers:  # a proxy command of the master connection may hold stderr open
                has_exited = process.poll() is not None
                descriptors = select.select(list(copiers), [], [], 0 if has_exited else _EXIT_POLL_SECONDS)[0]
                if has_exited and not descriptors:
                    break
                for descriptor in descriptors:
                    if not (data := os.read(descriptor, 1 << 16)):
                        del copiers[descriptor]
                    elif descriptor == process.stdout.fileno():
                        copiers[descriptor].write_bytes(output_start.strip_banner(data))
                    else:
                        copiers[descriptor].write_bytes(data)
            return process.wait()
        except ValueError as error:
            raise Refusal(f"the output of {target.name} cannot be read: {error}") from error
        finally:
            with suppress(OSError):
                process.kill()
