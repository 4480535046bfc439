"""A stable `SSH_AUTH_SOCK` for agents: one symlink for each socket that an agent was started with.

A link points at its original socket whenever that accepts connections. Otherwise it points at the operator's
latest socket that offers some of the keys that the original offered at the launch, and no other key.
"""

import errno
import hashlib
import io
import os
import socket
import stat
import time
from contextlib import suppress
from functools import cache

import trio

from oko.core.errors import Refusal
from oko.io.system.files import read_file_signature, replace_file
from oko.io.system.home import Home

SSH_SOCKET_VARIABLE = "SSH_AUTH_SOCK"

_LINK_DIRECTORY = "ssh"
_LINK_NAME_LENGTH = 12
_ORIGINAL_SUFFIX = ".original"  # a second symlink, which records the original socket and never changes
_KEYS_SUFFIX = ".keys"  # the fingerprints that the original socket offered, one on each line
_HISTORY_NAME = "ssh-agent.history"  # the operator's latest sockets, newest first, separated by NUL
_HISTORY_LENGTH = 16
_MAX_ADDRESS_BYTES = 103  # macOS's; Linux allows 107
_RESOURCE_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)

# In the SSH agent protocol, a message and each string in it follow their length, a big-endian uint32.
_REQUEST_IDENTITIES = b"\0\0\0\x01\x0b"
_IDENTITIES_ANSWER = b"\x0c"
_MAX_REPLY_BYTES = 256 * 1024  # OpenSSH's limit
_REPLY_TIMEOUT_SECONDS = 2.0
_CACHE_TTL_SECONDS = 5.0

# Maps a socket's path to its file signature, the entry's expiry time and its fingerprints.
_fingerprint_cache: dict[str, tuple[object, float, frozenset[str]]] = {}
# The file signature of each socket that accepts connections and answers none, by path.
_retired_sockets: dict[str, object] = {}


def record_socket(home: Home, path: str | None) -> None:
    """Records `path` as the operator's latest socket if it accepts connections."""
    with suppress(OSError):
        history = _read_history(home)
        if path and [path] != history[:1] and not _is_link(home, path) and _is_listening(path):
            history = list(dict.fromkeys([path, *history]))[:_HISTORY_LENGTH]
            replace_file(home.get_path(_HISTORY_NAME), os.fsencode("\0".join(history)), is_durable=False)


def find_latest_socket(home: Home) -> str | None:
    """Returns the operator's latest socket that accepts connections."""
    with suppress(OSError):
        return next(filter(_is_listening, _read_history(home)), None)
    return None


async def retire_if_unresponsive(home: Home, path: str) -> None:
    """sshd keeps a forwarded socket open until it notices that the client is gone, which may take hours."""
    if os.path.exists(path) and not await _request_fingerprints(path):
        _retired_sockets[path] = read_file_signature(path)
        await _update_links(home, _list_links(home))


async def retarget_link(home: Home, path: str | None) -> None:
    """Records `path` as the operator's latest socket, then updates every link."""
    record_socket(home, path)
    await _update_links(home, _list_links(home))


async def repair_link(home: Home, *, has_agents: bool) -> None:
    """Updates dangling and redirected links. With no agent running, removes those of deleted sockets.

    A timer calls this, so it does not probe the other links: each connection to a forwarded socket opens an
    SSH channel.
    """
    link_paths = _list_links(home)
    if has_agents:
        for link in link_paths:
            with suppress(OSError):
                _ensure_short_path(link)  # a cleaner of /tmp may have removed it
        await _update_links(home, [link for link in link_paths if not _resolves_to_original(link)])
        return
    for link in link_paths:
        if not os.path.exists(link + _ORIGINAL_SUFFIX):
            _remove_alias(link)
            for suffix in ("", _KEYS_SUFFIX, _ORIGINAL_SUFFIX):
                with suppress(OSError):
                    os.unlink(link + suffix)


async def link_agent_socket(home: Home, env: dict[str, str]) -> dict[str, str]:
    """Returns `env` with a link as its `SSH_AUTH_SOCK`, if that names a working socket of the operator's."""
    path = env.get(SSH_SOCKET_VARIABLE)
    with suppress(OSError, Refusal):
        if path and path in _read_history(home) and _is_listening(path):
            fingerprints = "\n".join(sorted(await _request_fingerprints(path)))
            # The name depends on the keys, so that a later launch cannot widen an earlier agent's record.
            digest = hashlib.sha256(f"{path}\0{fingerprints}".encode(errors="surrogatepass")).hexdigest()
            link = os.path.join(home.ensure_directory(_LINK_DIRECTORY), digest[:_LINK_NAME_LENGTH])
            _replace_link(link + _ORIGINAL_SUFFIX, path)
            replace_file(link + _KEYS_SUFFIX, fingerprints.encode(), is_durable=False)
            _set_link_target(link, path)
            return env | {SSH_SOCKET_VARIABLE: _ensure_short_path(link)}
    return env


def _ensure_short_path(link: str) -> str:
    """Returns `link`, or a symlink to it in a private directory if it is too long for a socket address."""
    if len(os.fsencode(link)) <= _MAX_ADDRESS_BYTES:
        return link
    directory = _get_alias_directory(os.path.dirname(link))
    with suppress(FileExistsError):
        os.mkdir(directory, 0o700)
    _require_private_directory(directory)
    _set_link_target(alias_path := os.path.join(directory, os.path.basename(link)), link)
    return alias_path


def _remove_alias(link: str) -> None:
    with suppress(OSError):
        _require_private_directory(directory := _get_alias_directory(os.path.dirname(link)))
        os.unlink(os.path.join(directory, os.path.basename(link)))
        os.rmdir(directory)


def _get_alias_directory(link_directory: str) -> str:
    """Not in XDG_RUNTIME_DIR or TMPDIR: the first is removed at logout, and the second may be long."""
    return f"/tmp/oko-ssh-{hashlib.sha256(os.fsencode(link_directory)).hexdigest()[:_LINK_NAME_LENGTH]}"


def _require_private_directory(path: str) -> None:
    status = os.lstat(path)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{path} is not a directory of user {os.getuid()} with mode 0700")


async def _update_links(home: Home, link_paths: list[str]) -> None:
    is_listening = cache(_is_listening)
    for link in link_paths:
        with suppress(OSError):
            original_target = os.readlink(link + _ORIGINAL_SUFFIX)
            substitute_socket = None if is_listening(original_target) else await _find_substitute(home, link)
            if os.path.lexists(link + _ORIGINAL_SUFFIX):  # `repair_link` may have removed it meanwhile
                _set_link_target(link, substitute_socket or original_target)


async def _find_substitute(home: Home, link: str) -> str | None:
    """A socket with no keys never qualifies: it may be any SSH agent that is locked or not loaded yet."""
    allowed_fingerprints, history = _read_allowed_fingerprints(link), _read_history(home)
    for path in _fingerprint_cache.keys() - history:
        del _fingerprint_cache[path]
    for path in history if allowed_fingerprints else ():
        if (
            offered_fingerprints := await _get_fingerprints(path)
        ) and offered_fingerprints <= allowed_fingerprints:
            return path
    return None


async def _get_fingerprints(path: str) -> frozenset[str]:
    """Cached, so that the operator's commands do not each wait for a round trip to a forwarded socket."""
    signature = read_file_signature(path)
    cached_signature, expires_at, fingerprints = _fingerprint_cache.get(path, (None, 0.0, frozenset()))
    if cached_signature == signature:
        if time.monotonic() < expires_at:
            return fingerprints
        # Concurrent callers use the expired entry until the reply arrives.
        _fingerprint_cache[path] = signature, time.monotonic() + _REPLY_TIMEOUT_SECONDS, fingerprints
    fingerprints = await _request_fingerprints(path)
    _fingerprint_cache[path] = signature, time.monotonic() + _CACHE_TTL_SECONDS, fingerprints
    return fingerprints


async def _request_fingerprints(path: str) -> frozenset[str]:
    """Returns the SHA-256 of each public key at `path`, or an empty set if no valid reply arrives in time."""
    with trio.move_on_after(_REPLY_TIMEOUT_SECONDS), suppress(OSError, ValueError, trio.BrokenResourceError):
        async with await trio.open_unix_socket(path) as stream:
            await stream.send_all(_REQUEST_IDENTITIES)
            reply = b""
            while len(reply) <= _MAX_REPLY_BYTES and (data := await stream.receive_some()):
                reply += data
                if len(reply) >= 4 + int.from_bytes(reply[:4]):
                    return _parse_fingerprints(reply[4:])
    return frozenset()


def _parse_fingerprints(message: bytes) -> frozenset[str]:
    """`message` holds its type, a key count, and a blob and a comment for each key. Raises ValueError."""
    reader, decoded_strings = io.BytesIO(message), []
    message_type, key_count = reader.read(1), int.from_bytes(reader.read(4))
    while length := reader.read(4):
        decoded_strings.append(reader.read(int.from_bytes(length)))
    if message_type != _IDENTITIES_ANSWER or len(decoded_strings) != 2 * key_count:
        raise ValueError(f"a message of type {message_type!r} does not list {key_count} keys")
    return frozenset(hashlib.sha256(key_blob).hexdigest() for key_blob in decoded_strings[::2])


def _read_allowed_fingerprints(link: str) -> set[str]:
    with suppress(OSError), open(link + _KEYS_SUFFIX, errors="replace") as file:
        return set(file.read().split())
    return set()


def _resolves_to_original(link: str) -> bool:
    with suppress(OSError):
        return os.path.samefile(link, link + _ORIGINAL_SUFFIX)
    return False


def _list_links(home: Home) -> list[str]:
    with suppress(OSError):
        return [
            home.get_path(_LINK_DIRECTORY, name.removesuffix(_ORIGINAL_SUFFIX))
            for name in os.listdir(home.get_path(_LINK_DIRECTORY))
            if name.endswith(_ORIGINAL_SUFFIX)
        ]
    return []


def _is_link(home: Home, path: str) -> bool:
    link_directory = home.get_path(_LINK_DIRECTORY)
    return os.path.dirname(path) in (link_directory, _get_alias_directory(link_directory))


def _read_history(home: Home) -> list[str]:
    with suppress(OSError), open(home.get_path(_HISTORY_NAME), "rb") as file:
        return os.fsdecode(file.read()).split("\0")
    return []


def _set_link_target(link: str, target: str) -> None:
    """Does nothing if both resolve to the same socket: a `target` that resolves through `link` would loop."""
    with suppress(OSError):
        if os.readlink(link) == target or os.path.samefile(link, target):
            return
    _replace_link(link, target)


def _replace_link(link: str, target: str) -> None:
    temporary_path = f"{link}.oko-{os.getpid()}.tmp"
    with suppress(FileNotFoundError):
        os.unlink(temporary_path)
    os.symlink(target, temporary_path)
    os.replace(temporary_path, link)


def _is_listening(path: str) -> bool:
    """Raises OSError if this process lacks the resources to probe `path`."""
    if not os.path.isabs(path) or _retired_sockets.get(path, ...) == read_file_signature(path):
        return False
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)  # a listener whose backlog is full must not block the event loop
            probe.connect(path)
    except BlockingIOError:
        return True
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in _RESOURCE_ERRNOS:
            raise
        return False
    return True
