"""The state files of the policy and control passes, and their declaration."""

import os
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from attrs import frozen

from oko.core.attention.clock import ClockHistory, ClockSample
from oko.core.attention.declaration import AttentionDeclaration
from oko.core.attention.ranking import Ranking
from oko.core.attention.signs import WORK_SIGNS
from oko.core.attention.snoozes import Snooze
from oko.core.durations import parse_duration
from oko.core.errors import Refusal
from oko.io.storage.codec import encode
from oko.io.storage.declarations import load_declaration
from oko.io.storage.documents import Document
from oko.io.storage.ranking_file import get_ranking_path
from oko.io.system import darwin
from oko.io.system.files import lock_file, replace_file, sync_directory
from oko.io.system.home import Home

_CONTROL_ENABLED_FILE = "control-on"  # an empty file that exists while the control pass is enabled


@frozen
class _Snoozes:
    snoozes: tuple[Snooze, ...]


@frozen
class _NotificationState:
    first_seen: dict[str, str]
    failed: tuple[str, ...] = ()  # the ids of the notifications for which the notify command has failed


@frozen
class _SignReceipts:
    receipts: tuple[tuple[str, str], ...]  # a caller, and the hash of a sign's key


SNOOZES_DOCUMENT = Document(
    "attention-memory.json", _Snoozes, "the snoozes", remedy="delete it, and snooze again", is_optional=True
)
# Losing one costs little: a sleep counts as elapsed time, or each sign is reported once more.
_CLOCK_DOCUMENT = Document("clock.json", ClockHistory, "the clock", is_optional=True)
_NOTIFICATIONS_DOCUMENT = Document("noticed.json", _NotificationState, "the notices", is_optional=True)
_RECEIPTS_DOCUMENT = Document("sign-receipts.json", _SignReceipts, "the receipts", is_optional=True)


def load_attention_declaration(home: Home) -> AttentionDeclaration:
    return load_declaration(home, "attention.json", AttentionDeclaration, _complete_override)


def _complete_override(packaged_declaration: Any, override: Any) -> Any:
    """A list of signs that names none of WORK_SIGNS may predate them, so they are appended to it."""
    signs = override.get("signs")
    if isinstance(signs, list) and not any(sign["sign"] in WORK_SIGNS for sign in signs):
        work_signs = [sign for sign in packaged_declaration["signs"] if sign["sign"] in WORK_SIGNS]
        override = override | {"signs": [*signs, *work_signs]}
    return override | _derive_floor_overrides(packaged_declaration, override)


def _derive_floor_overrides(packaged_declaration: Any, override: Any) -> dict[str, Any]:
    """An override that lowers `floor` also lowers `unseenDialogFloor`, so every stall is reported sooner."""
    default_floor = packaged_declaration["stalledCall"]["floor"]
    match override:
        case {"stalledCall": {"floor": floor}}:
            with suppress(ValueError):  # reported with its key when the declaration is structured
                if 0 < parse_duration(str(floor)) < default_floor:
                    return {"stalledCall": {"unseenDialogFloor": floor} | override["stalledCall"]}
    return {}


def save_ranking(home: Home, ranking: Ranking) -> None:
    home.ensure_directory()
    try:
        replace_file(path := get_ranking_path(home), encode(ranking) + b"\n", is_durable=False)
    except OSError as error:
        raise Refusal(f"the attention ranking cannot be kept in {path}: {error.strerror}") from error


def load_snoozes(home: Home) -> tuple[Snooze, ...]:
    return document.snoozes if (document := SNOOZES_DOCUMENT.read(home)) else ()


def update_snoozes(
    home: Home,
    update_function: Callable[[tuple[Snooze, ...]], Iterable[Snooze]],
    timeout_seconds: float = 10.0,
) -> None:
    """Blocks for up to `timeout_seconds` seconds. With no service, each command runs its own pass."""
    try:
        with lock_file(os.path.join(home.ensure_directory(), "attention-memory.lock"), timeout_seconds):
            SNOOZES_DOCUMENT.write(home, _Snoozes(tuple(update_function(load_snoozes(home)))))
    except OSError as error:
        raise Refusal(
            f"the snoozes in {home.get_path(SNOOZES_DOCUMENT.name)} cannot be locked: {error}"
        ) from error


def get_control_enabled_at(home: Home) -> float | None:
    try:
        return os.stat(home.get_path(_CONTROL_ENABLED_FILE)).st_mtime
    except OSError:
        return None


def set_control_enabled(home: Home, is_enabled: bool) -> None:
    path = os.path.join(home.ensure_directory(), _CONTROL_ENABLED_FILE)
    try:
        if is_enabled:
            replace_file(path, b"")
        elif os.path.lexists(path):
            os.unlink(path)
            sync_directory(home.directory)
    except OSError as error:
        raise Refusal(f"the control pass cannot be switched: {path}: {error.strerror}") from error


def load_clock(home: Home) -> ClockHistory:
    return _CLOCK_DOCUMENT.read_best_effort(home) or ClockHistory(sample_clocks())


def save_clock(home: Home, clock: ClockHistory) -> None:
    _CLOCK_DOCUMENT.write_best_effort(home, clock)


def load_notification_state(home: Home) -> tuple[dict[str, str], set[str]]:
    """Returns when each sign was first seen, and the ids of the failed notifications."""
    document = _NOTIFICATIONS_DOCUMENT.read_best_effort(home) or _NotificationState({})
    return document.first_seen, set(document.failed)


def save_notification_state(home: Home, first_seen_times: dict[str, str], failed_ids: Iterable[str]) -> None:
    _NOTIFICATIONS_DOCUMENT.write_best_effort(
        home, _NotificationState(first_seen_times, tuple(sorted(failed_ids)))
    )


def load_sign_receipts(home: Home) -> set[tuple[str, str]]:
    return set(document.receipts) if (document := _RECEIPTS_DOCUMENT.read_best_effort(home)) else set()


def save_sign_receipts(home: Home, receipts: Iterable[tuple[str, str]]) -> None:
    _RECEIPTS_DOCUMENT.write_best_effort(home, _SignReceipts(tuple(sorted(receipts))))


def sample_clocks() -> ClockSample:
    if sys.platform == "darwin":
        uptime_clock = time.CLOCK_MONOTONIC_RAW
    else:
        uptime_clock = time.CLOCK_BOOTTIME
    return ClockSample(_get_boot_id(), time.time(), time.monotonic(), time.clock_gettime(uptime_clock))


@cache
def _get_boot_id() -> str:
    """If the system provides no boot id, each process generates its own."""
    with suppress(OSError):
        if sys.platform == "darwin":
            return darwin.read_boot_id()
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    return str(uuid.uuid4())
