"""`NAME@HOST`, and the values of `oko hosts add`. The thin CLI imports this."""

lazy import re

from oko.core.errors import Refusal, UsageError
from oko.core.limits import MAX_HOST_VALUE_CHARACTERS, MAX_NAME_CHARACTERS

LAUNCH_ADDRESS_PREFIX = "launch #"


def split_address(address: str) -> tuple[str, str | None]:
    """Returns the identifier and the host's name, or `address` and None if it has no `@`."""
    identifier, separator, host = address.strip().rpartition("@")
    return (identifier, host.lower()) if separator else (address, None)


def qualify_identifier(identifier: str, host: str) -> str:
    """Replaces each character by which a host's `identifier` could name another agent, or an option.

    The CLI splits a list at commas, so `a,b@host` would include the local agent `a`.
    """
    return re.sub(r"^-|[^\w.:+-]", "_", identifier[:MAX_HOST_VALUE_CHARACTERS]) + f"@{host}"


def format_launch_address(index: int) -> str:
    """Names the agent that a request launches, which has no identifier yet. `index` is its harness's."""
    return f"{LAUNCH_ADDRESS_PREFIX}{index}"


def normalize_host_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII) or len(name) > MAX_NAME_CHARACTERS:
        raise UsageError(
            f"a host's name is at most {MAX_NAME_CHARACTERS} ASCII letters, digits, '_', '.' and '-', and "
            f"starts with a letter or digit; got {name!r:.80}. The destination follows the name, as in "
            "`oko hosts add dev me@dev.example`"
        )
    return name.lower()


def validate_login(destination: str, command: str | None) -> None:
    """`command` is the path of `oko` on the host."""
    for label, value in (("destination", destination), ("command", command)):
        if value is None:
            continue
        if value.startswith("-"):
            raise UsageError(f"a host's {label} cannot begin with '-', like an option; got {value!r:.80}")
        if not (value.isprintable() and 0 < len(value) <= MAX_HOST_VALUE_CHARACTERS):
            raise UsageError(
                f"a host's {label} is 1 to {MAX_HOST_VALUE_CHARACTERS} printable characters; "
                f"got {value!r:.80}"
            )
    if " " in destination:
        raise UsageError(
            f"a host's destination is one word; got {destination!r:.80}. Put options in ~/.ssh/config"
        )


def build_unknown_host_error(name: str) -> Refusal:
    return Refusal(
        f"no host is named {name!r:.80}; `oko hosts list` shows them, and `oko hosts add` adds one"
    )
