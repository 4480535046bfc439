"""The rows of hosts in the terminal UI."""

import asyncio

from oko.tui import synchronizer
from oko.tui.model.fleet import Fleet
from tests.support.tui import scenes
from tests.support.tui.fake_feed import (
    build_agent,
    build_entry,
    build_item,
    build_work,
    open_ui,
    run_on_asyncio,
)

DEV = {"name": "dev", "connected": True, "cause": None}
REMOTE_AGENT = build_agent("a@dev", host="dev")


async def hang_forever(**_):
    await asyncio.Event().wait()


def test_a_worktree_belongs_only_to_the_agents_of_its_machine():
    fleet, local_row = Fleet(), build_work("a", owner=None)
    path = local_row["worktree"]
    remote_row = build_work("a@dev", "D1@dev", owner=None, worktree=path, host="dev")
    fleet.load_snapshot({"agents": [], "inbox": [], "work": [local_row, remote_row]})

    rows = [fleet.work.find_row(build_agent("b", cwd=path, host=host)) for host in (None, "dev", "box")]
    assert rows == [local_row, remote_row, None]


@run_on_asyncio
async def test_a_hosts_directory_is_never_resolved_here(monkeypatch):
    monkeypatch.setattr(synchronizer, "find_repository_root", lambda directory: "/nonexistent/root")
    agents = [build_agent("a"), REMOTE_AGENT, build_agent("b@dev", repository="api", host="dev")]
    async with open_ui(agents, hosts=[DEV]) as ui:
        await ui.wait_until_displayed(" root")

        assert list(ui.state.fleet.repositories) == ["/nonexistent/shop"]
        headings = [row.text for row in ui.state.listing.rows if row.kind == "heading"]
        assert headings == ["Inbox", "root", "api on dev", "shop on dev"]


@run_on_asyncio
async def test_a_quiet_row_shows_the_cause_and_takes_no_answer_until_the_host_is_back():
    item = build_item("a@dev", "permission", request="ls", host="dev")

    def set_connected(is_connected):
        ui.feed.emit_event({"type": "host", **DEV, "connected": is_connected, "cause": "ssh failed"})
        ui.feed.emit_agent(REMOTE_AGENT | {"quiet": not is_connected})
        ui.feed.emit_item(item, quiet=not is_connected)

    async with open_ui([REMOTE_AGENT], [item], hosts=[DEV]) as ui:
        await ui.wait_until_displayed("a allow")
        set_connected(False)
        await ui.wait_until_displayed("dev is not connected: ssh failed")
        text = ui.get_text()
        assert ("dev not connected" in text, text.count(" quiet ")) == (True, 2)
        assert not any(part in text for part in ("a allow", "1 idle"))
        for key in ("a", "enter"):
            await ui.press_keys(key)
            assert "dev is not connected" in ui.state.notice.text

        set_connected(True)
        await ui.wait_until_displayed("a allow")
        await ui.press_keys("a")
        assert (await ui.wait_for_call("sessions.answer"))["id"] == "s-a@dev"


@run_on_asyncio
async def test_a_hung_host_delays_neither_the_messages_nor_the_matches_of_this_machine():
    def load_page(id, **_):
        return hang_forever() if "@" in id else {"entries": [build_entry("assistant", "Local words.")]}

    def search_transcripts(local=False, **_):
        return scenes.RESPONSES_BY_METHOD["sessions.search"] if local else hang_forever()

    responses = {"sessions.page": load_page, "sessions.search": search_transcripts}
    async with open_ui([build_agent("a"), REMOTE_AGENT], hosts=[DEV], responses=responses) as ui:
        await ui.press_keys("G", "v")
        await ui.wait_for_call("sessions.page")
        await ui.press_keys("g")
        await ui.wait_until_displayed("Local words.")
        await ui.press_keys(*"fbuckets")
        await ui.wait_until_displayed("14:01  old")


@run_on_asyncio
async def test_a_hosts_screen_is_subscribed_only_while_viewed_and_its_messages_follow_its_row():
    responses = {"sessions.page": {"entries": []}}
    async with open_ui([REMOTE_AGENT], hosts=[DEV], responses=responses) as ui:
        subscription = await ui.wait_for_call("feed.subscribe")
        await ui.press_keys("v")
        assert await ui.wait_for_call("feed.unsubscribe") == subscription == {"id": "t-a@dev", "to": "styled"}
        await ui.wait_until_displayed("No messages yet.")
        ui.feed.responses["sessions.page"] = {"entries": [build_entry("assistant", "New words.")]}
        ui.feed.emit_agent(REMOTE_AGENT)
        await ui.wait_until_displayed("New words.")


@run_on_asyncio
async def test_a_reply_that_may_yet_arrive_is_not_offered_again():
    result = {"delivery": "unknown", "message": "M1", "cause": "the reply of dev has not arrived"}
    responses = {"sessions.send_each": {"sent": [], "failed": [result]}}
    async with open_ui([REMOTE_AGENT], hosts=[DEV], responses=responses) as ui:
        await ui.wait_until_displayed("r reply")
        await ui.press_keys(*"rHi", "enter")
        await ui.wait_until_displayed("Not confirmed yet.")
        assert not ui.state.drafts
        ui.feed.emit_event({"type": "delivery", "id": "M1", "target": "s-a@dev", "delivery": "submitted"})
        await ui.wait_until_displayed("submitted")


@run_on_asyncio
async def test_a_start_and_a_trust_review_name_the_machine_of_their_directory():
    responses = {
        "sessions.harnesses": {"harnesses": ["codex"], "default": "codex"},
        "work.start": {"agents": [], "failed": []},
        "work.project": {"trusted": True, "digest": None, "path": ""},
    }
    async with open_ui([REMOTE_AGENT], hosts=[DEV], responses=responses) as ui:
        for count, keys in enumerate((["enter"], ["down", "enter"]), 1):
            await ui.press_keys("n", *keys)
            await ui.wait_until_displayed("codex")
            await ui.press_keys("enter", "enter")
            await ui.wait_for_call("work.start", count)
        await ui.press_keys("T", *":teamUp", "enter")
        assert "run `oko team` in that directory" in ui.state.notice.text

        calls = [*ui.feed.list_calls("work.start"), await ui.wait_for_call("work.project")]
        assert [(params.get("host"), params["cwd"]) for params in calls] == [
            ("dev", "/nonexistent/shop"),
            (None, "/nonexistent/here"),
            ("dev", "/nonexistent/shop"),
        ]
        assert ui.feed.list_calls("sessions.harnesses") == [{"host": "dev"}, {}]
