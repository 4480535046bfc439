"""List and revoke the devices that are signed in to the dashboard."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders
from oko.cli.output import format_table


@renders("devices list")
def format_devices(reply: Any) -> Iterator[str]:
    rows = (
        (
            device["id"],
            device["name"],
            device["origin"],
            "read-only" if device["readOnly"] else "full",
            "connected" if device["connected"] else device["lastSeenAt"],
        )
        for device in reply["devices"]
    )
    headings = ("id", "device", "origin", "access", "last seen")
    return format_table(headings, rows, "no device is signed in; `oko dashboard` signs one in")


@renders("devices revoke")
def format_revoked_devices(reply: Any) -> list[str]:
    lines = [f"Revoked {device['id']} ({device['name']})." for device in reply["revoked"]]
    return lines or ["No device was signed in."]
