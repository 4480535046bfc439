"""The `oko` command: finds the chosen command, runs it, and turns a refusal into an exit code."""

import gc
import os
import sys

from oko import __version__
from oko.core.errors import Refusal
from oko.core.text import escape_control_characters
lazy from oko.cli import command_registry, remote
lazy from oko.cli.overview import print_overview
lazy from oko.io.rpc.versions import diagnose_reply_error


def main(argv: list[str]) -> int:
    if argv[:1] == ["--version"]:
        print(f"oko {__version__}")
        return 0
    if any(argument.startswith("--host") for argument in argv):
        host, argv = remote.extract_host(argv)
        if host:
            return remote.run_on_host(None, host, argv)
    argv = argv or ["ui" if os.isatty(0) and os.isatty(1) else "--help"]
    if argv == ["--json"]:
        print_overview()
    elif (command := command_registry.find_command(argv)) is None:
        print(command_registry.format_group_help(argv))
    elif (args := command.parse_args(argv[len(command.words) :])) is None:
        print(command.format_help(), end="")
    else:
        return command_registry.run_command(command, args)
    return 0


def run() -> None:
    gc.set_threshold(250_000)  # cycle collection costs time and frees little in modules or replies
    os.umask(os.umask(0o077) & 0o077)  # the umask must not mask the owner bits of Oko's files
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed, so the next opened file would reuse its descriptor
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        exit_code = _run_and_flush(sys.argv[1:])
    except Refusal as refusal:
        exit_code = refusal.exit_code
        try:
            print(escape_control_characters(str(refusal)), file=sys.stderr)
        except OSError:
            _redirect_to_devnull(2)
    gc.freeze()  # skips the garbage collection at exit
    sys.exit(exit_code)


def _run_and_flush(argv: list[str]) -> int:
    try:
        try:
            return main(argv)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        _redirect_to_devnull(1)
        return 0
    except OSError as error:  # such as a full disk behind stdout, or a deleted directory
        _redirect_to_devnull(1)
        raise Refusal(f"oko cannot continue: {error}; the command may have been carried out") from error
    except Refusal:
        raise
    except Exception as error:  # a reply of another version may differ in any key or type
        tokens = [part for argument in argv for part in argument.split("=", 1)]
        socket = tokens[tokens.index("--socket") + 1] if "--socket" in tokens[:-1] else None
        if diagnosis := diagnose_reply_error(socket):
            raise Refusal(diagnosis) from error
        raise


def _redirect_to_devnull(descriptor: int) -> None:
    """Prevents the interpreter from retrying the buffered write at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
