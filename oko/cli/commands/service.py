"""Have systemd or launchd keep the service running."""

import os

from oko.cli.command_registry import declare_local_command
from oko.cli.commands.down import replace_dead_keeper, stop_service
from oko.cli.dispatch import call_method
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.core.errors import Refusal
from oko.io.system.home import Home
lazy from oko.harness import load_harnesses
lazy from oko.io.keeper.port_lease import release_held_ports
lazy from oko.io.keeper.ports import DEVICES_FILE
lazy from oko.io.system.files import replace_file
lazy from oko.io.system.service_units import (
    ServiceUnit,
    build_unit,
    enable_lingering,
    get_lingering_command,
    is_lingering,
    start_unit,
    stop_unit,
)

_UNIT_VARIABLES = ("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "OKO_ATTENTION", "STADO_WAITS_DIR")


@declare_local_command("service install", example="oko service install")
def install_service(args: Args) -> None:
    """Start the service at every login, and restart it if it fails. The agents survive a restart.

    On Linux it also enables systemd's lingering, so that the service and the agents outlive a logout.
    """
    unit = _build_unit(args)
    is_lingering, lingering_notice = _ensure_lingering() if unit.needs_lingering else (None, None)
    if os.path.exists(unit.path):
        _stop_unit(args, unit)
    try:
        os.makedirs(os.path.dirname(unit.path), exist_ok=True)
        replace_file(unit.path, unit.content)
    except OSError as error:
        raise Refusal(f"{unit.path} cannot be written: {error}") from error
    stop_service(args)  # the unit's service cannot start while another is running
    start_unit(unit)
    lines = [f"Installed and started {unit.path}.", *filter(None, [lingering_notice])]
    print_reply(args, {"unit": unit.path, "installed": True, "lingering": is_lingering}, lambda _: lines)


def _ensure_lingering() -> tuple[bool | None, str | None]:
    """Returns whether lingering is now on (None if unknown), and a notice for the user."""
    if was_lingering := is_lingering():
        return True, None
    if (error := enable_lingering()) is None:
        return True, "Enabled lingering, so agents outlive a logout; `loginctl disable-linger` reverts that."
    failure = f"`loginctl enable-linger` failed: {error}"
    if was_lingering is None:  # no logind tracks this login, as in a container
        return None, f"{failure}. If the service stops at logout, run `{get_lingering_command()}`."
    raise Refusal(
        f"{failure}. Without lingering, systemd would kill the service and its agents at logout, so nothing "
        f"was installed. Run `{get_lingering_command()}` and try again, or start the service with `oko up`"
    )


@declare_local_command("service uninstall", example="oko service uninstall")
def uninstall_service(args: Args) -> None:
    """Stop the service and remove its unit. The agents keep running."""
    unit = _build_unit(args)
    if not os.path.exists(unit.path):
        raise Refusal(f"no unit is installed at {unit.path}")
    _stop_unit(args, unit)
    try:
        os.unlink(unit.path)
    except OSError as error:
        raise Refusal(f"{unit.path} cannot be removed: {error}") from error
    home = Home.from_environment()
    has_devices = not args.socket and os.path.exists(home.get_path(DEVICES_FILE))
    if has_devices and not stop_service(args)["terminals"]:
        release_held_ports(home)  # otherwise the keeper would stay, for the ports alone
    print_reply(args, {"unit": unit.path, "installed": False}, lambda _: [f"Removed {unit.path}."])


def _stop_unit(args: Args, unit: ServiceUnit) -> None:
    """The service manager kills a service that defers SIGTERM, and without a keeper the agents die too."""
    replace_dead_keeper(args)
    stop_unit(unit)


def _build_unit(args: Args) -> ServiceUnit:
    call_method(args, "service.may_stop")
    root_names = [
        name for harness in load_harnesses().values() for name in sorted(harness.transcripts.root_variables)
    ]
    env = {name: os.environ[name] for name in (*_UNIT_VARIABLES, *root_names) if os.environ.get(name)}
    return build_unit(Home.from_environment(), env)
