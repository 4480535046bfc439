"""The channels' rules, with no CLI: OSC 7501, the merged screen state, and Codex's launch and protocol."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oko.core.dialog_requests import describe_request
from oko.core.program_status import PROBE_REPLY, ProgramStatus, StatusReader
from oko.core.screen_state import Composer, Decision, Dialog, DialogKind
from oko.core.terminals import compute_dialog_checksum
from oko.harness import get_harness
from oko.harness.channel import Answer, Binding, ChannelState, Redirect, Send
from oko.harness.codex.channel import CodexProtocol
from oko.harness.driver import LaunchRequest
from oko.harness.observation import observe_agent
from oko.io.terminal.screen import TerminalScreen

STATUS_BY_OUTPUT = {
    b"\x1b]7501;state=working:app=x\x1b\\": ProgramStatus("working"),
    b"\x1b]7501;kind=question:app=x:state=blocked:msg=QQ==\x07": ProgramStatus("blocked", "question"),
    b"\x1b]7501;state=clear\x07": None,
}
PROBE_SEQUENCE = b"\x1b]7501;?\x1b\\"
OTHER_OUTPUT = [
    b"text",
    b"\x1b[2J",
    b"\x1b]7501;state=error:id=job\x07",
    b"\x1b]7501;state=new\x07",
    b"\x1b]2;7501;\x07",
]


@given(st.lists(st.sampled_from([*STATUS_BY_OUTPUT, PROBE_SEQUENCE, *OTHER_OUTPUT])), st.integers(1, 40))
def test_the_status_is_the_last_root_report_for_any_chunking_of_the_output(fragments, chunk_size):
    reader, output = StatusReader(), b"".join(fragments)

    probe_count = sum(
        reader.feed(output[offset : offset + chunk_size]) for offset in range(0, len(output), chunk_size)
    )

    statuses = [None, *(STATUS_BY_OUTPUT[fragment] for fragment in fragments if fragment in STATUS_BY_OUTPUT)]
    assert (reader.status, probe_count) == (statuses[-1], fragments.count(PROBE_SEQUENCE))


def test_the_probe_reply_precedes_the_attributes_reply_and_a_snapshot_preserves_the_status():
    replies, copy = [], TerminalScreen(80, 24)
    screen = TerminalScreen(80, 24, replies.append)

    screen.feed(PROBE_SEQUENCE + b"\x1b[c\x1b]7501;state=blocked:kind=permission\x07")
    copy.feed(screen.serialize_state())

    assert replies[0].startswith(PROBE_REPLY + b"\x1b[?")
    assert copy.status == ProgramStatus("blocked", "permission")


SCREEN_DIALOG = Dialog(DialogKind.PERMISSION, "Proceed?", (b"1",), (b"2",))
PERMISSION_DIALOG = Dialog(
    DialogKind.PERMISSION, "Bash: ls", request_id="7", channel_decisions=frozenset(Decision)
)
UNKNOWN_SCREEN = Dialog(DialogKind.UNKNOWN, "A new layout")


@pytest.mark.parametrize(
    ("screen", "status", "channel", "expected", "is_immediate"),
    [
        (Composer(), None, ChannelState(dialog=PERMISSION_DIALOG), PERMISSION_DIALOG, True),
        (Composer("draft", busy=True), None, ChannelState(), Composer("draft"), True),
        (Composer(), None, ChannelState(pending=frozenset("a")), Composer(busy=True), True),
        (UNKNOWN_SCREEN, None, ChannelState(), Composer(is_visible=False), False),
        (UNKNOWN_SCREEN, None, None, UNKNOWN_SCREEN, False),
        (SCREEN_DIALOG, None, None, SCREEN_DIALOG, True),
        (SCREEN_DIALOG, ProgramStatus("blocked"), ChannelState(busy=True), SCREEN_DIALOG, False),
        (Composer(), ProgramStatus("working"), None, Composer(busy=True), True),
    ],
)
def test_the_channel_takes_precedence_over_the_status_and_the_screen(
    screen, status, channel, expected, is_immediate
):
    observation = observe_agent(screen, status, channel, 2.0)

    assert (observation.screen_state, observation.settle_seconds == 0) == (expected, is_immediate)


def test_a_reported_dialog_that_needs_keys_waits_for_the_screen_until_the_report_timeout():
    channel = ChannelState(dialog=Dialog(DialogKind.PERMISSION, "Allow bash?", request_id="7"))

    assert observe_agent(Composer(), None, channel, 20.0).settle_seconds == 20.0
    assert observe_agent(SCREEN_DIALOG, None, channel, 20.0).settle_seconds == 0


def test_a_channel_that_reports_only_a_wait_receives_the_report_timeout_to_name_the_request():
    channel = ChannelState(dialog=Dialog(DialogKind.PERMISSION, ""))

    assert observe_agent(SCREEN_DIALOG, None, channel, 20.0).settle_seconds == 20.0


def test_a_blocked_program_is_never_classified_as_a_composer():
    assert isinstance(observe_agent(Composer(), ProgramStatus("blocked"), None, 2.0).screen_state, Dialog)


def test_requests_with_the_same_text_have_different_checksums():
    dialogs = [
        Dialog(DialogKind.PERMISSION, "ls", **{field: value})
        for field in ("request_id", "occurrence")
        for value in "12"
    ]

    assert len(set(map(compute_dialog_checksum, dialogs))) == 4


def test_a_dialog_request_includes_every_argument():
    arguments = {"timeout": 5, "command": "a\nb", "unset": None, "dangerouslyDisableSandbox": True}

    assert describe_request("Bash", arguments) == "Bash: a\nb\ntimeout: 5\ndangerouslyDisableSandbox: true"


@pytest.mark.parametrize(
    ("words", "is_resume", "has_channel"),
    [
        ("-m x -s read-only -a never --search hello", False, True),
        ("-c model_provider=x --enable y", True, True),
        ("-s read-only", True, False),
        ("--yolo", True, False),
        ("--config=approval_policy=never", True, False),
        ("fork 123 -s read-only", False, False),
        ("--profile work", False, False),
        ("--add-dir /x", False, False),
        ("-c sandbox_workspace_write.writable_roots=[]", False, False),
        ("--a-future-flag", False, False),
    ],
)
def test_codex_has_a_channel_only_where_its_arguments_retain_their_semantics(words, is_resume, has_channel):
    resume_binding = Binding("abc") if is_resume else None
    request = LaunchRequest(
        cwd="/c",
        terminal_directory="/s",
        env={},
        program=["codex"],
        socket="/s/x",
        args=words.split(),
        resume=resume_binding,
    )

    launch = get_harness("codex").driver.build_launch_plan(request)

    assert (launch.has_channel, "--remote" in launch.args, "--no-daemon" in launch.args) == (
        has_channel,
        has_channel,
        not has_channel,
    )
    assert " ".join(launch.args).endswith(words)


class CodexServer:
    """A fake app-server with a thread that is in a turn."""

    def __init__(self):
        self.protocol = CodexProtocol()
        self.protocol.select_session("t")
        self.send_response("initialize", {})
        self.send_response("thread/read", {"thread": {"status": {"type": "active", "activeFlags": []}}})
        self.send_response("thread/resume", {})

    def send_response(self, method, result):
        (request,) = (
            message for message in self.protocol.outgoing_messages if message.get("method") == method
        )
        self.protocol.outgoing_messages.remove(request)
        self.protocol.receive_message({"id": request["id"], "result": result})
        return request["params"]

    def send_notification(self, method, **params):
        self.protocol.receive_message({"method": method, "params": {"threadId": "t", **params}})

    def count_turn_starts(self):
        return sum(message.get("method") == "turn/start" for message in self.protocol.outgoing_messages)


@pytest.mark.parametrize("has_entered", [False, True])
def test_codex_is_sent_a_redirect_again_only_if_an_interrupt_dropped_it(has_entered):
    server = CodexServer()
    server.protocol.execute_command(Send("s", "t", "Stop.", steer=True))
    server.send_response("turn/start", {"turn": {"id": "2"}})
    if has_entered:
        server.send_notification("item/started", item={"type": "userMessage", "clientId": "s"})

    server.send_notification("turn/completed", turn={"status": "interrupted"})

    assert server.count_turn_starts() == (not has_entered)


@pytest.mark.parametrize("client_id", ["s", "another"])
def test_codex_is_sent_a_restored_redirect_again_only_if_it_is_missing_from_the_history(client_id):
    server = CodexServer()
    server.protocol.restore_redirects([Redirect(Send("s", "t", "Stop.", steer=True), "2")])
    server.send_notification("turn/completed", turn={"status": "interrupted"})
    server.send_notification("thread/status/changed", status={"type": "idle"})

    server.send_response("thread/items/list", {"data": [{"turnId": "2", "item": {}}], "nextCursor": "a"})
    items = [{"turnId": "2", "item": {"clientId": client_id}}, {"turnId": "1", "item": {}}]
    assert server.send_response("thread/items/list", {"data": items, "nextCursor": "b"})["cursor"] == "a"

    assert server.count_turn_starts() == (client_id != "s")
    assert server.protocol.list_redirects() == []


def test_a_hook_that_blocks_a_user_message_does_not_reject_a_message_from_oko():
    server = CodexServer()
    server.protocol.execute_command(Send("s", "t", "Stop.", steer=True))
    server.send_response("turn/start", {"turn": {"id": "2"}})

    server.send_notification(
        "hook/completed", run={"eventName": "userPromptSubmit", "status": "blocked", "entries": []}
    )
    server.send_notification("item/started", item={"type": "userMessage", "clientId": "s"})
    server.send_notification("turn/completed", turn={"status": "completed"})

    assert server.protocol.results == {"s": None}


def test_codex_is_sent_no_answer_for_a_resolved_request_and_no_message_for_another_thread():
    server = CodexServer()
    params = {"threadId": "t", "itemId": "i", "command": "ls"}
    server.protocol.receive_message(
        {"id": 0, "method": "item/commandExecution/requestApproval", "params": params}
    )
    request_id = server.protocol.state.dialog.request_id
    server.send_notification("serverRequest/resolved", requestId=0)
    server.protocol.outgoing_messages.clear()

    server.protocol.execute_command(Answer("a", request_id, Decision.ALLOW))
    server.protocol.execute_command(Send("s", "other", "Hello.", steer=False))

    assert server.protocol.outgoing_messages == []
    assert all(server.protocol.results[command_id] for command_id in "as")
