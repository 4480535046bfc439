"""A start that exceeds a resource limit is refused with the limit's name; running agents continue."""

import resource

import pytest


@pytest.mark.parametrize("process", ["service", "keeper"])
@pytest.mark.linux
def test_the_open_file_limit_is_reported(oko, process):
    oko.start("first", "--text", "Hello.")
    pid = oko.call("service.status")[process]["pid"]
    original_limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (64 if process == "service" else 24, original_limits[1]))

    start_results = (oko.run("sessions", "start", "--harness", "demo") for _ in range(64))
    refusal = next(result.stderr for result in start_results if result.returncode)

    assert f"the {process} is at its limit of" in refusal
    assert "open files" in refusal
    assert oko.send("first", "Still there?")["delivery"] == "submitted"
    resource.prlimit(pid, resource.RLIMIT_NOFILE, original_limits)
    assert oko.start("another", "--text", "Hello.")["delivery"] == "submitted"
