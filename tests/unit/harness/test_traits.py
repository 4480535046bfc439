"""What Oko derives from the harnesses' process traits."""

import os

import pytest

from oko.cli.commands.sessions.attention import _may_be_session
from oko.harness import get_marker_variables, strip_session_variables
from oko.harness.traits import MarkerKind
from oko.io.system.daemon import _build_environment
from oko.io.system.home import Home


def test_each_marker_variable_has_its_harness_and_kind():
    assert get_marker_variables(MarkerKind.SESSION_ID)["CODEX_THREAD_ID"] == "codex"
    assert get_marker_variables(MarkerKind.PID) == {"OPENCODE_PID": "opencode"}
    assert get_marker_variables(MarkerKind.FLAG) == {"GEMINI_CLI": "gemini"}


@pytest.mark.parametrize("variable", get_marker_variables())
def test_a_marker_variable_is_checked_in_a_caller_and_reaches_no_child(variable, tmp_path, monkeypatch):
    home = Home(str(tmp_path))
    monkeypatch.setattr(os, "environ", {"LANG": "C"})
    assert not _may_be_session(home)

    os.environ[variable] = "1"

    assert _may_be_session(home)
    assert strip_session_variables(os.environ) == _build_environment(home) == {"LANG": "C"}


def test_a_setting_is_stripped_only_with_the_variables_of_a_cli_that_sets_it():
    assert strip_session_variables({"PI_SESSION_ID": "a", "CI": "true"}) == {"CI": "true"}
    assert strip_session_variables({"PI_SESSION_ID": "a", "CI": "true", "OMPCODE": "1"}) == {}
