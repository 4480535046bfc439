"""Input above each limit is refused with that limit's value, under memory and CPU rlimits."""

import resource
import sys

import pytest

from oko.core import limits
from tests.support.oko import Oko

RULING_COMMAND = ("rulings", "record", "--subject", "no-ssh", "--by", "operator")
INFINITE_FILE = "/dev/zero"


def set_resource_limits():
    if sys.platform == "linux":  # macOS counts reserved address space, and rejects a 512 MiB limit
        resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def build_oversized_text(limit):
    return "x" * (limit + 1)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Oko(tmp_path_factory.mktemp("limits")) as oko:
        oko.start("a", "--text", "Hello.", preexec_fn=set_resource_limits)
        yield oko


LIMIT_CASES = {
    "MAX_TEXT_BYTES": ("sessions", "send", "a", "--text", "-"),
    "MAX_NAME_CHARACTERS": (
        "sessions",
        "start",
        "--harness",
        "demo",
        "--name",
        build_oversized_text(limits.MAX_NAME_CHARACTERS),
    ),
    "MAX_KEYS_PER_REQUEST": ("sessions", "keys", "a", *build_oversized_text(limits.MAX_KEYS_PER_REQUEST)),
    "MAX_COMMAND_CHARACTERS": (
        "sessions",
        "command",
        "a",
        "/" + build_oversized_text(limits.MAX_COMMAND_CHARACTERS),
    ),
    "MAX_NOTE_CHARACTERS": (
        "defects",
        "record",
        "--title",
        "A",
        "--impact",
        build_oversized_text(limits.MAX_NOTE_CHARACTERS),
    ),
    "MAX_BLOCKER_CHARACTERS": (
        "blockers",
        "record",
        "--session",
        "a",
        "--item",
        build_oversized_text(limits.MAX_BLOCKER_CHARACTERS),
    ),
    "MAX_RULING_CHARACTERS": (*RULING_COMMAND, "--text", build_oversized_text(limits.MAX_RULING_CHARACTERS)),
    "MAX_COMPILER_OUTPUT_BYTES": ("scorecard", "charge", "--repo", ".", "--errors", INFINITE_FILE),
    "MAX_SEARCH_CHARACTERS": ("sessions", "search", build_oversized_text(limits.MAX_SEARCH_CHARACTERS)),
    "MAX_SEARCH_MATCHES": ("sessions", "search", "a", "--limit", limits.MAX_SEARCH_MATCHES + 1),
    "MAX_MODEL_TIMEOUT_SECONDS": ("model", "set", "--harness", "claude", "--deadline", "601"),
}


@pytest.mark.parametrize("name", LIMIT_CASES)
def test_the_refusal_includes_the_limit(service, name):
    with open(INFINITE_FILE) as infinite_input:
        result = service.run(*LIMIT_CASES[name], stdin=infinite_input, preexec_fn=set_resource_limits)

    assert result.returncode in (1, 2)
    assert f"{getattr(limits, name):.0f}" in result.stderr.replace(",", "")
    assert len(result.stderr) < 1000
    assert not any(actor["restarts"] for actor in service.get_json("status")["actors"])


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        (("sessions", "attention", "snooze", "a", "--for", "31d"), "30d"),
        (("wait", "--due", "367d", "--", "true"), "366d"),
    ],
)
def test_a_duration_above_its_limit_is_refused(service, words, limit):
    assert limit in service.run_expecting_error(*words, code=2, preexec_fn=set_resource_limits)
