"""The browsers that are signed in to the dashboard."""

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, NoParameters, Operation, Requires
from oko.core.devices import Device


@frozen(kw_only=True)
class DeviceView(Device):
    connected: bool


@frozen(kw_only=True)
class ListDevicesResponse:
    devices: list[DeviceView]
    public_url: str | None  # None unless it is being served
    problem: str | None  # why `publicUrl` is set and is not being served


@frozen(kw_only=True)
class PairDeviceRequest:
    read_only: bool = False


@frozen(kw_only=True)
class Pairing:
    url: str  # signs one device in, within `seconds`
    qr: list[str]  # the rows of the QR code of `url`, with its quiet zone; "1" is a dark module
    seconds: float
    read_only: bool
    port: int  # on loopback, to which the proxy forwards


@frozen(kw_only=True)
class RevokeDevicesRequest:
    ids: tuple[str, ...] = ()
    all: bool = False


@frozen
class RevokeDevicesResponse:
    revoked: list[Device]


class Devices[T](Namespace[T]):
    list = Operation("devices.list", NoParameters, ListDevicesResponse, Access.NO_SESSION, Requires.SERVICE)
    list.add_command("List the browsers and paired phones that are signed in to the dashboard.")

    pair = Operation(
        "devices.pair", PairDeviceRequest, Pairing, Access.NO_SESSION, Requires.SERVICE, is_local_only=True
    )

    revoke = Operation(
        "devices.revoke", RevokeDevicesRequest, RevokeDevicesResponse, Access.NO_SESSION, Requires.SERVICE
    )
    revoke.add_command(
        "Sign devices out, and close their connections.",
        Argument("ids", "a device's id, from `oko devices list`", metavar="ID"),
        Argument("--all", "every device, and every link that has not been used"),
        example="3fa85f64",
    )
