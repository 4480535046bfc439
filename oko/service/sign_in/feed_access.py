"""What a websocket's client may call. Every request on a websocket passes `check_operation`."""

from attrs import frozen

from oko.api.operation import AnyOperation
from oko.core.callers import Caller
from oko.core.devices import Device
from oko.core.errors import Forbidden
from oko.service.router import decode_request
from oko.service.sign_in.devices import DeviceRegistry

# With one of these, a read would open a path or a database of the caller's choice, or run git under its
# variables, which can name a command.
_ENVIRONMENT_FIELDS = ("env", "cwd", "file", "database", "here", "applicable")


@frozen
class FeedAccess:
    _devices: DeviceRegistry
    _device: Device | None  # None for a program that has the token

    @property
    def caller(self) -> Caller:
        return Caller(device=self._device.id if self._device else None)

    def check_operation(self, operation: AnyOperation, params: object) -> None:
        """Raises Forbidden. A request that was received before its device's revocation is refused too."""
        if (device := self._device) is None:
            return
        if not self._devices.is_signed_in(device.id):
            raise Forbidden(f"this device has been revoked, so it may not call {operation.name}")
        if device.paired and operation.is_local_only:
            raise Forbidden(f"a paired device may not call {operation.name}; do that on Oko's own machine")
        if not device.read_only:
            return
        if not operation.is_read_only:
            raise Forbidden(f"this device is paired as read-only, so it may not call {operation.name}")
        request = decode_request(operation, params)
        if name := next((name for name in _ENVIRONMENT_FIELDS if getattr(request, name, None)), None):
            raise Forbidden(f"this device is paired as read-only, so it may not pass `{name}`")
