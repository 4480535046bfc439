"""The devices that are signed in, each bound to one origin and to one listening socket.

A program that binds a port which was left open can read what a page stored for it. The next listening
socket has another id, so that secret is then of no use.
"""

import logging
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec
from attrs import evolve, frozen

from oko.core.devices import Device
from oko.core.limits import MAX_DEVICES
from oko.core.times import format_time
from oko.io.keeper.ports import DEVICES_FILE
from oko.io.rpc.authentication import compute_proof, generate_secret, hash_secret
from oko.io.storage.codec import encode, structure
from oko.io.system.files import replace_file
from oko.io.system.home import Home
from oko.service.sign_in.endpoints import Endpoint

log = logging.getLogger(__name__)


@frozen
class _DeviceRecord:
    device: Device
    listener_id: str
    secret_hash: str

    def is_valid_at(self, endpoint: Endpoint) -> bool:
        return (self.listener_id, self.device.origin) == (endpoint.listener.id, endpoint.origin)


@frozen
class _DevicesFile:
    version: int
    revision: int  # the number of revocations
    devices: tuple[_DeviceRecord, ...]


class DeviceRegistry:
    """No method awaits, so each change is atomic."""

    def __init__(
        self, home: Home, min_revision: int = 0, on_revoke: Callable[[], None] = lambda: None
    ) -> None:
        """Ignores a file from before `min_revision`, such as a restored backup: it has revoked devices."""
        self.revision = min_revision
        self._on_revoke = on_revoke
        self._path = home.get_path(DEVICES_FILE)
        self._records: dict[str, _DeviceRecord] = {}  # by id, in the order of sign-in
        self._disconnectors: dict[Callable[[], None], str] = {}  # the device's id, for each open websocket
        with suppress(OSError, ValueError, RecursionError), open(self._path, "rb") as file:
            stored_file = structure(msgspec.json.decode(file.read()), _DevicesFile)
            if stored_file.revision >= min_revision:
                self.revision = stored_file.revision
                self._records = {record.device.id: record for record in stored_file.devices}
        if not self._records:
            self._save_records()  # removes an ignored file, for which the keeper would stay

    def list_devices(self) -> list[Device]:
        return [record.device for record in self._records.values()]

    def is_signed_in(self, device_id: str) -> bool:
        return device_id in self._records

    def is_connected(self, device_id: str) -> bool:
        return device_id in self._disconnectors.values()

    def find_device(self, endpoint: Endpoint, candidate_secrets: Iterable[str]) -> Device | None:
        hashes = set(map(hash_secret, candidate_secrets))
        records = (record for record in self._records.values() if record.secret_hash in hashes)
        return next((record.device for record in records if record.is_valid_at(endpoint)), None)

    def find_proof(self, endpoint: Endpoint, device_id: str, nonce: str) -> str | None:
        """None if that device is not signed in at `endpoint`."""
        record = self._records.get(device_id)
        return compute_proof(record.secret_hash, nonce) if record and record.is_valid_at(endpoint) else None

    def add_device(self, endpoint: Endpoint, name: str, *, is_read_only: bool) -> tuple[Device, str]:
        """Returns the device and its secret. Past MAX_DEVICES at `endpoint`, the longest unused one goes."""
        siblings = [record.device for record in self._records.values() if record.is_valid_at(endpoint)]
        if len(siblings) >= MAX_DEVICES:
            unused_device = min(
                siblings, key=lambda device: (self.is_connected(device.id), device.last_seen_at)
            )
            self.revoke_devices([unused_device.id])
        now, secret = format_time(time.time()), generate_secret()
        device = Device(
            id=secrets.token_hex(4),
            name=name,
            origin=endpoint.origin,
            paired=endpoint.is_public,
            read_only=is_read_only,
            signed_in_at=now,
            last_seen_at=now,
        )
        self._records[device.id] = _DeviceRecord(device, endpoint.listener.id, hash_secret(secret))
        self._save_records()
        return device, secret

    def revoke_devices(self, device_ids: Collection[str]) -> None:
        """Closes their websockets. If the file cannot be written, the next service finds it outdated."""
        for device_id in device_ids:
            self._records.pop(device_id, None)
        for disconnect, device_id in list(self._disconnectors.items()):
            if device_id in device_ids:
                disconnect()
        self.revision += 1
        self._save_records()
        self._on_revoke()

    def revoke_invalid_devices(self, endpoints: Collection[Endpoint]) -> None:
        """Revokes each device whose port was left open, or whose origin is no longer served."""
        records = self._records.items()
        if device_ids := [key for key, record in records if not any(map(record.is_valid_at, endpoints))]:
            log.info("signed out, since their port or origin has changed: %s", ", ".join(device_ids))
            self.revoke_devices(device_ids)

    @contextmanager
    def track_connection(self, device_id: str, disconnect: Callable[[], None]) -> Iterator[None]:
        """Calls `disconnect` if the device is revoked within the block."""
        self._disconnectors[disconnect] = device_id
        self._update_last_seen(device_id)
        try:
            yield
        finally:
            del self._disconnectors[disconnect]
            self._update_last_seen(device_id)

    def _update_last_seen(self, device_id: str) -> None:
        if record := self._records.get(device_id):
            device = evolve(record.device, last_seen_at=format_time(time.time()))
            self._records[device_id] = evolve(record, device=device)
            self._save_records()

    def _save_records(self) -> None:
        """Not durable, since a power failure leaves the ports open and so invalidates every record."""
        try:
            if self._records:
                content = encode(_DevicesFile(1, self.revision, tuple(self._records.values())))
                replace_file(self._path, content, is_durable=False)
            else:
                with suppress(FileNotFoundError):
                    os.unlink(self._path)
        except OSError as error:
            log.warning("%s cannot be written: %s", self._path, error)
