"""When a push is sent, with a mock clock and a sender that records its calls."""

import json
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
import trio
from attrs import evolve

from oko.actors.inbox import push_notifier
from oko.actors.inbox.push_notifier import PushNotifier
from oko.actors.runtime import ObservableMap
from oko.core.errors import Refusal
from oko.core.inbox.items import InboxItem, InboxKind
from oko.io.storage.inbox_file import StoredPushState
from oko.io.system.home import Home

URL, OTHER_URL = "json://first", "json://second"
HOUR_SECONDS = 3600


class PushRig:
    def __init__(self, directory):
        self.home = Home(str(directory))
        self.config_path = directory / ".oko" / "config.toml"
        self.home.ensure_directory()
        self.set_urls(URL)
        self.items, self.remote_items = ObservableMap(), ObservableMap()
        self.stored_state, self.attempts, self.behaviours = StoredPushState(), [], {}

    def set_urls(self, *urls):
        self.config_path.write_text(f"notifyUrls = {json.dumps(urls)}")

    @asynccontextmanager
    async def run_notifier(self, notify_since=""):
        """It ends as in a crash: only `save_state` stores anything."""
        item_maps = [self.items, self.remote_items]
        self.notifier = PushNotifier(
            self.home, self, item_maps, self.stored_state, lambda: None, self.save_state
        )
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.notifier.run, notify_since)
            yield
            nursery.cancel_scope.cancel()

    async def save_state(self):
        self.stored_state = self.notifier.build_stored_state()

    async def send_push(self, url, message):
        self.attempts.append((url, trio.current_time(), message.body))
        if self.behaviours.get(url) == "hang":
            await trio.sleep(30)
        return self.behaviours.get(url)

    def add_item(self, name, item_id=None, host=None):
        item = InboxItem(
            id=item_id or name,
            kind=InboxKind.FINISHED,
            session=f"s-{name}",
            name=name,
            at="2",
            summary="",
            command="",
            host=host,
        )
        (self.remote_items if host else self.items).set_value(item.id, item)

    def set_read(self, item_id, is_read=True):
        self.items.set_value(item_id, evolve(self.items[item_id], read=is_read))

    def list_bodies(self, url=URL):
        return [body for attempt_url, _, body in self.attempts if attempt_url == url]

    def list_times(self, url=URL):
        return [round(sent_at) for attempt_url, sent_at, _ in self.attempts if attempt_url == url]


@pytest.fixture
def stopped_rig(tmp_path):
    return PushRig(tmp_path)


@pytest.fixture
async def rig(stopped_rig):
    async with stopped_rig.run_notifier():
        yield stopped_rig


async def test_an_unread_item_is_pushed_once_also_across_a_crash(stopped_rig, autojump_clock):
    rig = stopped_rig
    async with rig.run_notifier():
        rig.add_item("demo-1")
        await trio.sleep(HOUR_SECONDS)
    rig.items.replace_values({})
    async with rig.run_notifier():
        await trio.sleep(30)  # the sources load late
        rig.add_item("demo-1")
        await trio.sleep(HOUR_SECONDS)

    assert rig.attempts == [(URL, 5, "demo-1 finished")]


async def test_an_item_that_is_read_or_answered_in_time_is_not_pushed(rig, autojump_clock):
    for name in ("demo-1", "demo-2", "demo-3"):
        rig.add_item(name)
    await trio.sleep(4)
    rig.set_read("demo-1")
    rig.set_read("demo-1", False)
    rig.items.remove_key("demo-2")
    await trio.sleep(HOUR_SECONDS)

    assert rig.list_bodies() == ["demo-3 finished"]


async def test_presence_defers_a_push_until_the_operator_leaves(rig, autojump_clock):
    rig.add_item("demo-1")
    rig.add_item("demo-2")
    for _ in range(10):
        rig.notifier.record_presence()
        await trio.sleep(50)
    rig.set_read("demo-2")
    await trio.sleep(HOUR_SECONDS)

    assert rig.attempts == [(URL, 450 + 60, "demo-1 finished")]


async def test_a_restart_keeps_the_presence_and_the_deferred_item(stopped_rig, autojump_clock):
    rig = stopped_rig
    rig.add_item("demo-1")
    async with rig.run_notifier():
        rig.notifier.record_presence()
        await rig.save_state()
    async with rig.run_notifier():
        await trio.sleep(HOUR_SECONDS)

    [sent_at] = rig.list_times()
    assert 30 < sent_at <= 60  # the stored time is on the wall clock


async def test_items_from_before_the_first_run_are_not_pushed(stopped_rig, autojump_clock):
    stopped_rig.add_item("demo-1")
    async with stopped_rig.run_notifier(notify_since="3"):
        await trio.sleep(HOUR_SECONDS)

    assert stopped_rig.attempts == []


async def test_a_burst_is_coalesced_and_limited_and_loses_no_item(rig, autojump_clock):
    item_count = 600
    for index in range(item_count):
        rig.add_item(f"demo-{index}")
        await trio.sleep(1)
    await trio.sleep(HOUR_SECONDS)

    intervals = [later - earlier for earlier, later in pairwise(rig.list_times())]
    assert intervals == [10] * 9 + [30] + [120] * 4
    last_lines = [body.splitlines()[-1].split() for body in rig.list_bodies()]
    unlisted_count = sum(int(words[1]) for words in last_lines if words[0] == "and")
    assert unlisted_count + sum(body.count("finished") for body in rig.list_bodies()) == item_count


@pytest.mark.parametrize(
    ("behaviour", "expected_times"), [("fail", [5, 20, 80, 380]), ("hang", [5, 50, 140, 470])]
)
async def test_a_failing_url_is_retried_alone_a_bounded_number_of_times(
    rig, autojump_clock, behaviour, expected_times, caplog
):
    rig.set_urls(URL, OTHER_URL)
    rig.behaviours[URL] = behaviour
    rig.add_item("demo-1")
    await trio.sleep(24 * HOUR_SECONDS)

    assert (rig.list_times(), rig.list_times(OTHER_URL)) == (expected_times, [5])
    assert "notifyUrls[0] (json)" in caplog.text
    assert "first" not in caplog.text


async def test_a_retry_holds_only_the_unread_items_and_waits_for_the_operator_to_leave(rig, autojump_clock):
    rig.behaviours[URL] = "fail"
    rig.add_item("demo-1")
    rig.add_item("demo-2")
    await trio.sleep(10)
    rig.behaviours.clear()
    rig.notifier.record_presence()
    rig.set_read("demo-1")
    await trio.sleep(HOUR_SECONDS)

    assert rig.attempts[1:] == [(URL, 70, "demo-2 finished")]


async def test_a_removed_url_gets_no_retry(rig, autojump_clock):
    rig.behaviours[URL] = "fail"
    rig.add_item("demo-1")
    await trio.sleep(10)
    rig.set_urls()
    await trio.sleep(HOUR_SECONDS)

    assert rig.list_times() == [5]


async def test_an_item_waits_for_a_readable_configuration_and_for_apprise(rig, autojump_clock, monkeypatch):
    def refuse_import():
        raise Refusal("Apprise is missing")

    rig.config_path.write_text("notifyUrls = [")
    rig.add_item("demo-1")
    await trio.sleep(100)
    with monkeypatch.context() as patch:
        patch.setattr(push_notifier, "require_apprise", refuse_import)
        rig.set_urls(URL)
        await trio.sleep(100)
    assert rig.attempts == []
    await trio.sleep(100)

    assert rig.list_bodies() == ["demo-1 finished"]


async def test_only_a_name_from_the_operator_or_from_oko_is_pushed(rig, autojump_clock):
    rig.notifier.record_operator_name("lexer")
    rig.config_path.write_text(f'notifyUrls = ["{URL}"]\n[harness.aider]\ncommand = ["aider"]')
    for name in ("aider-1", "claude-12", "command-2", "lexer", "my-password"):
        rig.add_item(name)
    await trio.sleep(10)

    expected_names = ("aider-1", "claude-12", "command-2", "lexer", "Session s-my-pas")
    assert rig.list_bodies() == ["\n".join(f"{name} finished" for name in expected_names)]


async def test_a_hosts_name_is_shown_only_if_the_operator_gave_it_there(rig, autojump_clock):
    for name in ("lexer@box", "secret"):
        rig.notifier.record_operator_name(name)
    rig.add_item("demo-1")
    for name in ("demo-2@box", "lexer@box", "lexer@dev", "secret@box"):
        rig.add_item(name, host=name.partition("@")[2])
    await trio.sleep(HOUR_SECONDS)

    expected_names = ["demo-1", "demo-2 on box", "lexer on box", "An agent on dev", "An agent on box"]
    assert rig.list_bodies() == ["\n".join(f"{name} finished" for name in expected_names)]


async def test_the_stored_state_is_bounded_and_keeps_each_current_item(rig, autojump_clock, monkeypatch):
    monkeypatch.setattr(push_notifier, "MAX_REMOVED_IDS", 2)
    monkeypatch.setattr(push_notifier, "MAX_OPERATOR_NAMES", 2)
    for name in "abcde":
        rig.add_item(name)
        rig.notifier.record_operator_name(name)
    await trio.sleep(10)
    rig.items.replace_values({"a": rig.items["a"]})

    assert rig.notifier.build_stored_state() == StoredPushState(("a", "d", "e"), ("d", "e"))
