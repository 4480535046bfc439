"""Runs `oko` commands, and the daemons that they start, as forks of a process that has imported Oko.

Importing Oko takes most of the CPU time of a short test. A fork runs the same entry point, with its own
arguments, environment, working directory and standard streams.
"""

import gc
import json
import os
import pkgutil
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack, suppress
from importlib import import_module
from types import SimpleNamespace

lazy from oko.api import OPERATIONS
lazy from oko.io.rpc.static_assets import load_assets
lazy from oko.io.storage import codec

COMMAND_ENTRY_POINT = "oko.cli.main:run"
DAEMON_ENTRY_POINTS = {
    "oko.service.main": "oko.service.main:main",
    "oko.io.keeper": "oko.io.keeper.__main__:main",
}
TIMEOUT_SECONDS = 120

# The interpreter reads these at its start, or the service reads them from a caller's initial environment.
_STARTUP_VARIABLE = re.compile(
    r"LD_.*|PYTHON.*|LANG|LC_.*|TZ|SSH_AUTH_SOCK|OKO_TERMINAL.*|.*_(SESSION|THREAD)_ID"
)
_LAZY_MODULE_PATTERN = re.compile(r".*\.(mcp|tui|postgres|darwin|__main__|agent|launcher)\b")
# Most services convert these at their start.
_STORED_TYPE_NAMES = (
    "oko.core.attention.clock:ClockHistory",
    "oko.core.attention.declaration:AttentionDeclaration",
    "oko.core.attention.ranking:Ranking",
    "oko.core.terminals:LaunchRecord",
    "oko.io.storage.config:Config",
)


class ForkServer:
    def __init__(self, env):
        self._env = env

    def __enter__(self):
        with ExitStack() as stack:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="oko-"))
            self._socket_address = f"{directory}/fork.sock"
            with socket.create_server(self._socket_address, family=socket.AF_UNIX) as listener:
                process = subprocess.Popen(
                    [sys.executable, "-P", __file__, str(listener.fileno())],
                    env=self._env | {"HOME": directory},
                    stdin=subprocess.PIPE,
                    pass_fds=[listener.fileno()],
                )
            stack.enter_context(process)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def supports_environment(self, env):
        return _select_startup_variables(env) == _select_startup_variables(self._env)

    def run_command(self, arguments, env, cwd, input=None):
        with ExitStack() as stack:
            streams = [stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8")) for _ in range(3)]
            stdin, stdout, stderr = streams
            stdin.write(input or "")
            stdin.seek(0)
            descriptors = [stream.fileno() for stream in streams]
            exit_code = _run_fork(self._socket_address, COMMAND_ENTRY_POINT, arguments, env, cwd, descriptors)
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(arguments, exit_code, stdout.read(), stderr.read())


def _select_startup_variables(env):
    return {name: value for name, value in env.items() if _STARTUP_VARIABLE.fullmatch(name)}


def _run_fork(address, entry_point, arguments, env, cwd, descriptors):
    """Returns the fork's exit code once it has exited."""
    request = [
        entry_point,
        list(map(str, arguments)),
        {name: str(value) for name, value in env.items()},
        str(cwd),
    ]
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"\0"], descriptors)
        connection.sendall(json.dumps(request).encode() + b"\n")
        connection.settimeout(TIMEOUT_SECONDS)
        with connection.makefile("rb") as replies:
            return int(replies.readline())


def _serve_forks():
    """Returns at the end of stdin, which is when the test process closes it or dies."""
    listener = socket.socket(fileno=int(sys.argv[1]))
    _preload_oko()
    _fork_daemons(listener.getsockname())
    gc.freeze()
    connections = {}  # by the pid of the fork that serves each

    def report_exits():
        for pid in list(connections):
            exited_pid, status = os.waitpid(pid, os.WNOHANG)
            if exited_pid:
                with connections.pop(pid) as connection, suppress(OSError):
                    connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))

    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while sys.stdin not in (ready_files := select.select([sys.stdin, listener, wakeup_reader], [], [])[0]):
        if wakeup_reader in ready_files:
            wakeup_reader.recv(4096)
            report_exits()
        if listener in ready_files:
            connection, _ = listener.accept()
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for inherited_socket in (listener, wakeup_reader, wakeup_writer, *connections.values()):
                    inherited_socket.close()
                _serve_request(connection)
            connections[pid] = connection


def _preload_oko():
    """Imports the modules, and fills the caches that do not depend on a home directory."""
    for entry_point in (COMMAND_ENTRY_POINT, *DAEMON_ENTRY_POINTS.values()):
        pkgutil.resolve_name(entry_point)
    for module in pkgutil.walk_packages(import_module("oko").__path__, "oko."):
        if not _LAZY_MODULE_PATTERN.match(module.name):
            import_module(module.name)
    load_assets()
    stored_types = list(map(pkgutil.resolve_name, _STORED_TYPE_NAMES))
    for cls in (*stored_types, *(operation.request_type for operation in OPERATIONS.values())):
        codec._converter.get_structure_hook(cls)
    for cls in (*stored_types, *(operation.response_type for operation in OPERATIONS.values())):
        codec._converter.get_unstructure_hook(cls)


def _fork_daemons(address):
    """Replaces the `subprocess.run` with which `start_daemon` starts the service and the keeper."""

    def run_daemon(argv, **options):
        module, *arguments = argv[argv.index("-m") + 1 :]
        reader, writer = os.pipe()
        with open(os.devnull) as stdin, open(reader) as stdout:
            descriptors = [stdin.fileno(), writer, options["stderr"].fileno()]
            _run_fork(
                address, DAEMON_ENTRY_POINTS[module], arguments, options["env"], options["cwd"], descriptors
            )
            os.close(writer)
            return subprocess.CompletedProcess(argv, 0, stdout.read())

    import_module("oko.io.system.daemon").subprocess = SimpleNamespace(
        **vars(subprocess) | {"run": run_daemon}
    )


def _serve_request(connection):
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as requests:
        entry_point, sys.argv[1:], env, cwd = json.loads(requests.readline())
    for standard_descriptor, descriptor in enumerate(descriptors):
        os.dup2(descriptor, standard_descriptor)
        os.close(descriptor)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    connection.close()
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    exit_code = 0
    try:
        pkgutil.resolve_name(entry_point)()
    except SystemExit as exit_exception:
        exit_code = exit_exception.code or 0
    except BaseException:
        traceback.print_exc()
        exit_code = 1
    sys.stderr.flush()
    os._exit(exit_code)


if __name__ == "__main__":
    _serve_forks()
