"""`oko sessions agents`, and the transcript roots that the command scans."""

import json
import os
import time
from unicodedata import east_asian_width

import pytest

from tests.support.transcripts.readers import (
    get_recent_timestamp,
    list_agents_by_session,
    list_message_texts,
    run_in_pty,
    search_match_texts,
)
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter, OmpWriter, PiWriter


@pytest.fixture
def fleet(oko):
    ClaudeWriter(oko.home, "busy", cwd="/srv/app/api", now=get_recent_timestamp()).add_user_message(
        "build it"
    ).add_tool_call("c", "make").save()
    CodexWriter(oko.home, "done", cwd="/srv/apple", now=get_recent_timestamp() + 99).add_user_message(
        "test it"
    ).add_answer("ok").save()
    OmpWriter(oko.home, "left", now=get_recent_timestamp() - 99).add_user_message("go").record(
        "custom", customType="session_exit"
    ).save()
    old_writer = (
        PiWriter(oko.home, "old", now=time.time() - 3 * 86400)
        .add_user_message("long ago")
        .add_answer("ok")
        .save()
    )
    os.utime(old_writer.path, (old_writer.now, old_writer.now))
    return old_writer


@pytest.mark.parametrize("has_service", [False, True])
def test_each_recent_session_is_described(oko, fleet, has_service):
    (oko.home / ".codex/session_index.jsonl").write_text(json.dumps({"id": "done", "thread_name": "Tests"}))
    if has_service:
        oko.get_output("up")

    agents = list_agents_by_session(oko)

    assert [(key, agent["state"], agent["title"]) for key, agent in agents.items()] == [
        *(("done", "idle", "Tests"), ("busy", "working", "build it"), ("left", "ended", "go"))
    ]
    assert 590 < agents["busy"].pop("silentSeconds") < 660
    assert (
        agents["busy"].items()
        >= {
            "harness": "claude",
            "model": "model-1",
            "cwd": "/srv/app/api",
            "role": None,
            "terminal": None,
        }.items()
    )
    assert agents["busy"]["tokens"] == {"input": 10, "output": 5, "cacheRead": 0, "cacheWrite": 0}
    old_agent = list_agents_by_session(oko, "--hours", 100)["old"]
    assert (old_agent["state"], old_agent["tokens"]["output"]) == ("ended", 5)
    fleet.add_answer("more").save()
    assert list_agents_by_session(oko, "--hours", 100)["old"]["tokens"]["output"] == 10


def test_each_filter_restricts_the_listing(oko, fleet):
    oko.get_output("sessions", "role", "set", "done", "supervisor", "--by", "operator")

    assert list(list_agents_by_session(oko, "--harness", "OMP")) == ["left"]
    assert list(list_agents_by_session(oko, "--role", "supervisor")) == ["done"]
    assert list(list_agents_by_session(oko, "--state", "working")) == ["busy"]
    assert list(list_agents_by_session(oko, "--cwd", "/srv/app/")) == ["busy", "left"]
    assert oko.get_output("sessions", "agents", "--state", "dialog").startswith("no agents match")
    assert oko.get_output("sessions", "agents").endswith("ended agents not shown: 1; --all lists them\n")
    assert " left " in oko.get_output("sessions", "agents", "--all")
    assert "is one of" in oko.run_expecting_error("sessions", "agents", "--harness", "vim", code=2)
    assert "above 0" in oko.run_expecting_error("sessions", "agents", "--hours", "0", code=2)


def test_silent_seconds_of_a_file_with_no_message_is_the_file_age(oko):
    os.utime(ClaudeWriter(oko.home, "empty").save().path, (get_recent_timestamp(),) * 2)

    assert list_agents_by_session(oko)["empty"]["silentSeconds"] >= 600


def test_out_of_range_numbers_and_timestamps_cause_no_error_in_listings(oko):
    pi = PiWriter(oko.home, now=get_recent_timestamp()).add_user_message("go")
    pi.add_message("assistant", content="lost", usage={"input": 10**400})
    pi.record("message", message={"role": "user", "content": "late"}, timestamp="9999-12-31T23:59:60-23:59")
    pi.save()

    assert "line 3 is not a record" in run_in_pty(oko, "sessions", "agents")
    oko.get_output("up")
    assert sum(span["received"] for span in oko.call("sessions.timeline", id=pi.session)["spans"]) == 2


def test_sub_agent_tokens_count_toward_the_parent_session(oko):
    claude = ClaudeWriter(oko.home, now=get_recent_timestamp()).add_user_message("go").add_answer("ok").save()
    claude.path = claude.path.with_suffix("") / "subagents/agent-a1.jsonl"
    claude.add_answer("report").save()

    assert [agent["tokens"]["output"] for agent in list_agents_by_session(oko).values()] == [10]


@pytest.mark.parametrize("columns", [60, 80, 120, 200])
def test_the_table_fits_the_terminal_width(oko, columns):
    directory = f"{oko.home}/{'deep/' * 20}parser"
    pi = PiWriter(oko.home, now=get_recent_timestamp())
    pi.drain_buffer()
    pi.add_header(cwd=directory)
    pi.add_user_message("修复解析器 " * 20).add_answer("ok").save()

    heading, row = run_in_pty(oko, "sessions", "agents", columns=columns).splitlines()

    assert columns - 4 < sum(1 + (east_asian_width(character) == "W") for character in row) <= columns
    assert {"AGENT", "STATE", "ROLE", "SILENT", "TITLE"} <= set(heading.split())
    assert row.startswith(f"{pi.session[:8]} ")
    assert "/parser " in row or columns < 80
    assert directory in oko.get_output("sessions", "agents")


@pytest.mark.parametrize(
    ("kind", "variable", "value", "root"),
    [
        (ClaudeWriter, "CLAUDE_CONFIG_DIR", "{home}/moved", "moved/projects/p"),
        (CodexWriter, "CODEX_HOME", "../home/moved", "moved/archived_sessions"),
        (PiWriter, "PI_CODING_AGENT_DIR", "~/moved", "moved/sessions/p"),
        (OmpWriter, "PI_CODING_AGENT_SESSION_DIR", "{home}/moved", "moved"),
        (OmpWriter, "OMP_PROFILE", "work", ".omp/profiles/work/agent/sessions/p"),
        (OmpWriter, "XDG_DATA_HOME", "{home}/moved", "moved/omp/sessions/p"),
    ],
)
def test_an_environment_variable_overrides_a_root_after_the_service_started(oko, kind, variable, value, root):
    writer = kind(oko.home, now=get_recent_timestamp())
    writer.path = oko.home / root / writer.path.name
    writer.add_user_message("needle").save()
    oko.get_output("up")
    assert list_agents_by_session(oko) == {}

    oko.env[variable] = value.format(home=oko.home)

    assert list_agents_by_session(oko)[writer.session]["harness"] == kind.harness
    assert search_match_texts(oko, "needle") == list_message_texts(oko, writer.session) == ["needle"]


def test_the_configuration_adds_roots(oko):
    claude = ClaudeWriter(oko.home / "backup", now=get_recent_timestamp()).add_user_message("needle").save()
    oko.write("config.toml", '[harness.claude]\nroots = ["~/backup/.claude/projects"]\n')

    assert list(list_agents_by_session(oko)) == [claude.session]
    assert search_match_texts(oko, "needle") == list_message_texts(oko, claude.session) == ["needle"]
