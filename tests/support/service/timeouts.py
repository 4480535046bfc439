"""Overrides of `OKO_TIMEOUTS` for one step of a test. The `timeouts` marker applies to every step."""

from oko.io.system.timeouts import TIMEOUTS_VARIABLE


def set_timeouts(oko, **seconds):
    """Applies to later commands, and not to a service that is already running."""
    items = [oko.env.get(TIMEOUTS_VARIABLE, ""), *(f"{name}={value}" for name, value in seconds.items())]
    oko.env[TIMEOUTS_VARIABLE] = ",".join(filter(None, items))


def restart_with_timeouts(oko, **seconds):
    oko.get_output("down")
    set_timeouts(oko, **seconds)
    oko.get_output("up")
