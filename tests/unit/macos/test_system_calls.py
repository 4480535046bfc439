"""Calls that behave differently on macOS, each against a fake that follows XNU's source."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import subprocess
from types import SimpleNamespace

import pytest

from oko.cli.commands import dashboard
from oko.io.keeper import protocol
from oko.io.system import agent_process, darwin, processes
from oko.io.system.files import replace_file
from oko.io.system.paths import resolve_path
from oko.io.system.repository import find_repository_root
from tests.support.polling import poll_until

pytestmark = pytest.mark.linux

F_GETPATH, F_FULLFSYNC = 50, 51


def build_error(code):
    return OSError(code, os.strerror(code))


def fail_first_call(monkeypatch, module, name, code):
    original_function = getattr(module, name)

    def raise_once(*_):
        monkeypatch.setattr(module, name, original_function)
        raise build_error(code)

    monkeypatch.setattr(module, name, raise_once)


@pytest.fixture
def sockets():
    sender, receiver = socket.socketpair()
    with sender, receiver:
        yield sender, receiver


def test_a_descriptor_is_sent_again_when_the_socket_buffer_was_full(sockets, monkeypatch):
    fail_first_call(monkeypatch, socket, "send_fds", errno.EMSGSIZE)
    receiver = protocol.MessageReceiver(sockets[1])

    with open(__file__) as file:
        protocol.send_message(sockets[0], {"op": "terminal"}, file.fileno())

    receiver.receive()
    (message,) = receiver.drain_messages()
    with open(message["fd"]) as file:
        assert os.path.samestat(os.fstat(file.fileno()), os.stat(__file__))


def test_a_message_is_decoded_when_its_descriptor_is_dropped(sockets, monkeypatch):
    fail_first_call(monkeypatch, socket, "recv_fds", errno.EMSGSIZE)
    receiver = protocol.MessageReceiver(sockets[1])
    sockets[0].sendall(b'{"op": "terminal", "fd": true}\n')

    receiver.receive()
    receiver.receive()

    assert list(receiver.drain_messages()) == [{"op": "terminal", "fd": None}]


def test_a_large_spawn_message_fits_a_socket_with_an_initial_8_kb_buffer(sockets):
    sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # Linux doubles it
    sockets[0].setblocking(False)

    protocol.enlarge_buffers(sockets[0])

    assert sockets[0].send(bytes(64 << 10)) == 64 << 10


def test_a_peer_that_has_closed_is_a_connection_error(monkeypatch):
    def getsockopt(*_):
        raise build_error(errno.ENOTCONN)

    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="darwin"))

    with pytest.raises(ConnectionError):
        processes.get_peer_pid(SimpleNamespace(getsockopt=getsockopt))


@pytest.mark.parametrize(
    ("code", "expected"), [(0, [F_FULLFSYNC] * 2), (errno.ENOTSUP, [F_FULLFSYNC, "fsync"] * 2)]
)
def test_a_durable_write_uses_fullfsync_where_the_volume_supports_it(tmp_path, monkeypatch, code, expected):
    calls = []

    def run_fcntl(_, command):
        calls.append(command)
        if code:
            raise build_error(code)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", run_fcntl)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))

    replace_file(str(tmp_path / "roles.json"), b"{}")

    assert calls == expected  # for the file, then for its directory


def test_a_path_resolves_to_the_letter_case_on_disk(tmp_path, monkeypatch):
    (tmp_path / "Code/.git").mkdir(parents=True)
    original_open = os.open

    def get_path(descriptor, _, buffer):
        return os.readlink(b"/proc/self/fd/%d" % descriptor).ljust(len(buffer), b"\0")

    monkeypatch.setattr(fcntl, "F_GETPATH", F_GETPATH, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", get_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", lambda path, flags: original_open(path.replace("/code", "/Code"), flags))

        assert resolve_path(f"{tmp_path}/code/deleted") == f"{tmp_path}/Code/deleted"
        assert find_repository_root(f"{tmp_path}/code") == f"{tmp_path}/Code"


@pytest.fixture
def libc(monkeypatch):
    """The fake's functions are C function pointers, so the arguments go through ctypes's conversions."""
    monkeypatch.setattr(darwin, "load_libc", lambda: libc)
    monkeypatch.setattr(agent_process, "_IS_MACOS", True)
    libc = SimpleNamespace()
    return libc


def test_children_are_listed_beyond_the_first_buffer(libc):
    children = {1: list(range(100, 300)), 100: [7]}

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    def list_children(pid, buffer, size):
        pids = children.get(pid, [])[: size // 4]
        ctypes.memmove(buffer, struct.pack(f"{len(pids)}i", *pids), 4 * len(pids))
        return len(pids)

    libc.proc_listchildpids = list_children

    assert agent_process.list_process_tree(1) == [1, *children[1], 7]


def test_the_start_time_and_a_new_terminal_are_read_from_the_kernel(libc, monkeypatch):
    monkeypatch.setattr(agent_process, "_MACOS_PTY_PATTERN", "/dev/pts/*")
    master, slave = os.openpty()

    @ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_int
    )
    def get_info(pid, flavor, _, buffer, size):
        fields = *[0] * 12, b"", b"", 0, 0, 0, os.fstat(slave).st_rdev, 0, 0, 1_800_000_000, 250_000
        info_bytes = struct.pack("12I16s32s5Ii2Q", *fields)
        if (pid, flavor, size) != (42, 3, len(info_bytes)):
            return 0
        ctypes.memmove(buffer, info_bytes, size)
        return size

    libc.proc_pidinfo = get_info

    with open(master), open(slave):
        assert agent_process.get_start_time(42) == 1_800_000_000.25
        assert agent_process.get_process_tty(42) == os.ttyname(slave)
        assert agent_process.get_process_tty(43) == ""


def test_the_boot_id_is_read_by_sysctl(libc):
    pointer = ctypes.c_void_p

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, pointer, pointer, pointer, ctypes.c_size_t)
    def read_sysctl(name, buffer, *_):
        ctypes.memmove(buffer, b"6B1F-BOOT\0", 10)
        return 0 if name == b"kern.bootsessionuuid" else -1

    libc.sysctlbyname = read_sysctl

    assert darwin.read_boot_id() == "6B1F-BOOT"


def test_the_dashboards_link_is_in_no_process_arguments(tmp_path, monkeypatch):
    commands, start_process = [], subprocess.Popen

    def start_fake_osascript(command, **options):
        commands.append(command)
        return start_process(["tee", tmp_path / "script"], **options)

    monkeypatch.delenv("BROWSER", raising=False)
    monkeypatch.setattr(dashboard, "sys", SimpleNamespace(platform="darwin", executable="python"))
    monkeypatch.setattr(subprocess, "Popen", start_fake_osascript)

    assert dashboard._open_browser("http://127.0.0.1:1/?ticket=t")

    assert commands == [["/usr/bin/osascript"]]
    script = poll_until(lambda: (tmp_path / "script").exists() and (tmp_path / "script").read_text())
    assert script == 'open location "http://127.0.0.1:1/?ticket=t"'
