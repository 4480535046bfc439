"""Handlers for the devices that are signed in to the dashboard."""

import segno
from attrs import asdict, frozen

from oko.api.devices import (
    Devices,
    DeviceView,
    ListDevicesResponse,
    PairDeviceRequest,
    Pairing,
    RevokeDevicesRequest,
    RevokeDevicesResponse,
)
from oko.api.operation import NoParameters
from oko.core.errors import Refusal, UsageError
from oko.io.storage.config import load_config
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.lifecycle import Lifecycle
from oko.service.registry import handles
from oko.service.sign_in.tickets import TICKET_LIFETIME_SECONDS


@frozen
class DevicesHandlers:
    _home: Home
    _lifecycle: Lifecycle

    @handles(Devices.list)
    async def list_devices(self, context: RequestContext, request: NoParameters) -> ListDevicesResponse:
        (ports := self._lifecycle.require_ports()).apply_config()
        views = [
            DeviceView(**asdict(device), connected=ports.devices.is_connected(device.id))
            for device in ports.devices.list_devices()
        ]
        public_url = ports.public.origin if ports.public else None
        return ListDevicesResponse(devices=views, public_url=public_url, problem=ports.public_problem)

    @handles(Devices.pair)
    async def issue_pairing(self, context: RequestContext, request: PairDeviceRequest) -> Pairing:
        load_config(self._home)  # refuses an invalid `publicUrl`, with the cause
        (ports := self._lifecycle.require_ports()).apply_config()
        if (endpoint := ports.public) is None:
            raise Refusal(
                ports.public_problem
                or f"pairing requires publicUrl in {self._home.get_path('config.toml')}: the HTTPS origin "
                "of your own tunnel or proxy, which docs/phone.md describes"
            )
        # A browser sends no fragment, so the ticket stays out of the proxy's access log.
        url = f"{endpoint.origin}/#ticket={endpoint.tickets.issue_ticket(is_read_only=request.read_only)}"
        return Pairing(
            url=url,
            qr=["".join(map(str, row)) for row in segno.make_qr(url).matrix_iter()],
            seconds=TICKET_LIFETIME_SECONDS,
            read_only=request.read_only,
            port=endpoint.listener.port,
        )

    @handles(Devices.revoke)
    async def revoke_devices(
        self, context: RequestContext, request: RevokeDevicesRequest
    ) -> RevokeDevicesResponse:
        if request.all == bool(request.ids):
            raise UsageError("oko devices revoke takes either ids or --all")
        ports = self._lifecycle.require_ports()
        devices = {device.id: device for device in ports.devices.list_devices()}
        if unknown_ids := [device_id for device_id in request.ids if device_id not in devices]:
            raise Refusal(
                f"no device has the id {unknown_ids[0]!r:.60}, so none is revoked; "
                "`oko devices list` shows the ids"
            )
        if request.all:
            for endpoint in ports.endpoints:
                endpoint.tickets.revoke_tickets()
        device_ids = dict.fromkeys(request.ids or devices)
        ports.devices.revoke_devices(device_ids)
        return RevokeDevicesResponse([devices[device_id] for device_id in device_ids])
