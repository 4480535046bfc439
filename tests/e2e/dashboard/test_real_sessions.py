"""The transcripts that the real CLIs write, in the dashboard."""

import pytest
from playwright.sync_api import expect

from tests.support.model_server import Step
from tests.support.real_clis import HARNESS_NAMES, needs_real_clis


@needs_real_clis
@pytest.mark.parametrize("harness", HARNESS_NAMES)
def test_a_file_that_a_cli_writes_is_a_diff(oko, clis, model, tab, harness):
    path = oko.project / "notes.txt"
    model.set_script("WRITE", Step(write=str(path)), Step(say="It is **done**."))
    oko.start("a", "--text", "WRITE now", harness=harness)
    if harness == "claude":  # its profile allows only shell commands in advance
        oko.wait_for_state("a", "dialog")
        oko.call("sessions.answer", id="a", decision="allow")
    tab.open(oko, "/agent/a?tab=messages")
    expect(tab.locator(".markdown strong")).to_have_text("done")

    tab.get_region("Messages").get_by_role("button", name=path.name).click()

    expect(tab.locator(".call-diff .diff-line")).to_have_text(["+written"])
    assert path.read_text() == "written\n"
