"""Work rows, the diff and log panes, and the operations on a worktree."""

import asyncio
from contextlib import asynccontextmanager

from oko.core.errors import Refusal
from oko.tui.model.document import parse_diff
from oko.tui.model.fleet import Fleet, RowChange
from oko.tui.model.listing import Listing
from tests.support.tui.fake_feed import (
    LAUNCH_SETTINGS,
    build_agent,
    build_diff,
    build_log,
    build_work,
    open_ui,
    run_on_asyncio,
)

ENV = LAUNCH_SETTINGS["env"]
WORK = [build_work("a", "D1"), build_work("b", "D2")]
UNTRUSTED_PROJECT = {
    "path": "/nonexistent/shop/.oko.toml",
    "commands": {"setup": "\n".join(f"step {number}" for number in range(30)), "verify": "make test"},
    "digest": "abc",
    "trusted": False,
    "notice": "It runs outside the sandbox.",
}


def build_merged(name, **fields):
    result = {"name": name, "commit": "c" * 40, "base": "main", "verified": True}
    return result | {"warning": None, "removal": None, "otherAttempts": []} | fields


def build_listing(agents, work):
    fleet = Fleet()
    fleet.load_snapshot({"agents": agents, "inbox": [], "work": work})
    listing = Listing(fleet)
    listing.rebuild_rows()
    return fleet, listing


@asynccontextmanager
async def open_work_ui(responses, work=WORK):
    responses = {"work.project": {"trusted": True}, "work.log": build_log("")} | responses
    async with open_ui(
        [build_agent("a"), build_agent("b")], work=work, size=(80, 24), responses=responses
    ) as ui:
        await ui.wait_until_displayed("r reply")
        yield ui


def test_a_worktree_has_its_own_row_only_while_no_listed_agent_has_it():
    worktree = "/nonexistent/shop/.worktrees"
    agents = [
        build_agent("a"),
        build_agent("b", "ended"),
        build_agent("cleared", cwd=f"{worktree}/c/src"),
        build_agent("old", "ended", cwd=f"{worktree}/d"),
    ]
    work = [
        *WORK,
        build_work("c", "D3"),
        build_work("d", None, owner=None),
        build_work("e", "D5", worktree=None),
    ]
    fleet, listing = build_listing(agents, work)

    assert {row.key for row in listing.rows if row.key} == {
        "agent s-a",
        "agent s-cleared",
        "work w-b",
        "work w-d",
    }
    assert fleet.work.find_row(agents[3]) is None


def test_an_ended_plain_program_has_the_row_that_its_terminal_owns():
    agent = build_agent("a", "ended", session=None)
    fleet, _ = build_listing([], [build_work("a", owner=agent["terminal"])])

    assert fleet.work.find_row(agent)["name"] == "a"


def test_the_selection_follows_a_worktree_to_its_new_agent():
    fleet, listing = build_listing([build_agent("a")], [build_work("z", None, owner=None)])
    listing.select_key("work w-z")
    fleet.update_agent({"key": "s-z", **build_agent("z", repository="api")})

    assert fleet.update_work(build_work("z")) is RowChange.POSITION
    assert fleet.update_work(build_work("z", cost=1.0, merge="queued")) is RowChange.TEXT
    listing.rebuild_rows()
    assert listing.selected_row.key == "agent s-z"


def test_a_files_content_cannot_pass_for_a_diff_header():
    patch = "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- old\n+++ new\rdiff --git a/y b/y\n"
    lines = parse_diff(build_diff(patch, truncated=True))

    assert [style for _, style in lines[1:-1]] == ["bold", "cyan", "red", "green"]
    assert lines[0][0].startswith("Truncated")


@run_on_asyncio
async def test_a_slow_diff_delays_no_key_and_no_other_row():
    patches = {"w-b": "+first"}

    def get_diff(id, **_):
        return build_diff(patches[id]) if id in patches else asyncio.Event().wait()

    async with open_work_ui({"work.diff": get_diff}) as ui:
        await ui.press_keys("c")
        assert (await ui.wait_for_call("work.diff"))["id"] == "w-a"
        await ui.press_keys("j")
        await ui.wait_until_displayed("+first")
        patches["w-b"] = "+second " + "." * 100 + "tail"
        ui.feed.emit_work(WORK[1], dirty=True)
        await ui.wait_until_displayed("+second")
        await ui.press_keys("l")
        await ui.wait_until_displayed("tail")


@run_on_asyncio
async def test_a_log_is_followed_while_its_command_runs():
    logs = iter([build_log("one\n", None), build_log("one\ntwo\n", 1.0, "exited with status 1")])
    async with open_work_ui({"work.log": lambda **_: next(logs)}) as ui:
        await ui.press_keys("L")
        await ui.wait_until_displayed("verify exited with status 1: make test")
        assert "two" in ui.get_text()


@run_on_asyncio
async def test_a_merge_names_the_worktree_that_was_shown_and_its_failure_remains():
    reply = asyncio.get_running_loop().create_future()
    async with open_work_ui({"work.merge": lambda **_: reply}) as ui:
        await ui.press_keys("W")
        ui.feed.emit_work(build_work("a", "D9", key="w-other"))
        await ui.press_keys("y")
        assert await ui.wait_for_call("work.merge") == {
            "ids": ["w-a"],
            "env": ENV,
            "squash": False,
            "resolve": True,
        }
        ui.feed.emit_work({"key": "w-other", "gone": True})
        ui.feed.emit_work(WORK[0], merge="rebasing")
        await ui.press_keys("w", "y")
        await ui.wait_until_displayed("a is still merging")
        assert "rebasing" in ui.get_text()

        ui.feed.emit_work(WORK[0])
        failure = {"name": "a", "cause": "x.py conflicts", "log": None, "resolving": False}
        reply.set_result({"merged": [], "failed": [failure]})
        await ui.wait_until_displayed("merge failed")
        await ui.press_keys("L")
        await ui.wait_until_displayed("a was not merged: x.py conflicts")
        ui.feed.emit_work(WORK[0], running="verify")
        assert not ui.state.fleet.work.failures


@run_on_asyncio
async def test_marked_agents_merge_in_order_and_the_other_attempts_are_offered():
    removal = {
        "name": "c",
        "branch": "oko/c",
        "savedRef": "refs/oko/saved/c",
        "keptDirectory": None,
        "repositoryMissing": False,
        "warning": None,
    }
    responses = {
        "work.merge": {"merged": [build_merged("b"), build_merged("a", otherAttempts=["c"])], "failed": []},
        "work.remove": {"removed": [removal], "failed": []},
        "work.diff": build_diff(""),
    }
    async with open_work_ui(responses, [*WORK, build_work("c", "D3", group="g-a")]) as ui:
        await ui.press_keys(*"jmgmS")
        await ui.wait_until_displayed("Squash and merge b, then a into main?")
        await ui.press_keys("y")
        assert (await ui.wait_for_call("work.merge"))["ids"] == ["w-b", "w-a"]
        ui.feed.emit_work({"key": "w-a", "gone": True})
        await ui.wait_until_displayed("A remove other attempts")
        await ui.press_keys("A", "y")
        await ui.wait_until_displayed("refs/oko/saved/c")
        assert ui.feed.list_calls("work.remove") == [{"ids": ["w-c"], "env": ENV, "discard": True}]
        assert "refs/oko/saved/c" in ui.state.exit_lines[-1]


@run_on_asyncio
async def test_a_removal_discards_only_after_a_question_that_says_so():
    reply = {"removed": [], "failed": [{"name": "a", "cause": "it has 1 commit"}]}
    async with open_work_ui({"work.remove": reply}) as ui:
        await ui.press_keys("x", "n", "x")
        assert "discards" not in ui.state.modal.question
        await ui.press_keys("y")
        await ui.wait_until_displayed("remove failed")
        await ui.press_keys("x")
        assert "discards" in ui.state.modal.question
        await ui.press_keys("y")
        await ui.wait_for_call("work.remove", 2)
        assert [call["discard"] for call in ui.feed.list_calls("work.remove")] == [False, True]


@run_on_asyncio
async def test_trust_approves_the_digest_once_every_line_was_displayed():
    def refuse_done(**_):
        raise Refusal("a has uncommitted changes")

    async with open_work_ui({"work.project": UNTRUSTED_PROJECT, "work.done": refuse_done}) as ui:
        await ui.press_keys("V")
        await ui.wait_until_displayed("read the rest")
        await ui.wait_until(lambda: ui.state.modal.is_armed)
        await ui.press_keys("y", " ", "y")
        await ui.wait_until_displayed("y trust")
        assert not ui.feed.list_calls("work.trust")
        await ui.press_keys("y")
        await ui.wait_until_displayed("done failed")
        assert ui.feed.list_calls("work.trust") == [{"id": "w-a", "env": ENV, "digest": "abc"}]


@run_on_asyncio
async def test_a_task_is_preserved_if_trust_is_declined_and_can_start_in_the_directory():
    responses = {
        "work.project": UNTRUSTED_PROJECT,
        "sessions.harnesses": {"harnesses": ["codex"], "default": "codex"},
        "work.start": {"agents": [{"name": "codex1", "branch": None}], "failed": []},
    }
    async with open_work_ui(responses) as ui:
        await ui.press_keys("n")
        await ui.wait_until_displayed("codex")
        await ui.press_keys("enter", *"Fix it", "enter")
        await ui.wait_until_displayed("Trust this file?")
        await ui.press_keys("n")
        await ui.wait_until_displayed("is not trusted")
        await ui.press_keys("H")
        await ui.wait_until_displayed("codex")
        await ui.press_keys("enter", "enter")
        await ui.wait_until_displayed("Started codex1.")
        (params,) = ui.feed.list_calls("work.start")
        assert (params["text"], params["here"], params["cwd"]) == ("Fix it", True, "/nonexistent/shop")


@run_on_asyncio
async def test_a_pull_request_and_the_team_commands_report_their_results():
    responses = {
        "work.pr": {"branch": "oko/a", "url": "https://example.com/pull/1"},
        "team.up": {"started": [{}], "running": [], "failed": [{"name": "lead", "cause": "no CLI"}]},
        "team.down": {"ended": [{}, {}], "failed": []},
    }
    async with open_work_ui(responses) as ui:
        await ui.press_keys("P", "y")
        await ui.wait_until_displayed("Pushed oko/a: https://example.com/pull/1")
        await ui.press_keys(*":teamUp", "enter", "y")
        await ui.wait_until_displayed("lead: no CLI; Started 1 agent")
        await ui.press_keys(*":teamDown", "enter", "y")
        await ui.wait_until_displayed("Ended 2 agents")
        assert ui.feed.list_calls("team.up") == [LAUNCH_SETTINGS | {"cwd": "/nonexistent/shop"}]
