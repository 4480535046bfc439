"""Oko as a second client of a terminal's app-server. `codex app-server generate-ts` has the schema."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from oko import __version__
from oko.core.screen_state import Dialog, DialogKind
from oko.core.text import truncate_to_line
from oko.harness.channel import (
    Answer,
    ChannelProtocol,
    ChannelState,
    ChannelTransport,
    Command,
    Interrupt,
    Message,
    Redirect,
    Send,
)
from oko.harness.codex.mentions import LINKED_MENTION, build_input
from oko.harness.codex.requests import ServerRequest, parse_request

_UNUSED_NOTIFICATIONS = (
    *("item/agentMessage/delta", "item/plan/delta", "item/reasoning/summaryTextDelta"),
    *("item/reasoning/summaryPartAdded", "item/reasoning/textDelta", "item/completed"),
    *("turn/diff/updated", "turn/plan/updated", "thread/tokenUsage/updated", "account/rateLimits/updated"),
)
_HISTORY_PAGE_SIZE = 50
_PLAN_PAGE_SIZE = 3  # a plan is among the last items of its turn

type ResultHandler = Callable[[Message], object]
type ErrorHandler = Callable[[str], object]


class CodexProtocol(ChannelProtocol):
    transport = ChannelTransport.WEBSOCKET

    def __init__(self) -> None:
        super().__init__()
        self._rpc_ids = count(1)
        self._response_handlers: dict[int, tuple[ResultHandler | None, ErrorHandler | None]] = {}
        self._is_initialized = False
        self._thread_id: str | None = None
        self._thread_status: Message | None = None  # of `_thread_id`
        self._subscribed_threads: set[str] = set()
        self._server_requests: dict[int | str, ServerRequest] = {}
        self._starting_sends: set[str] = set()  # sends whose turn/start has no response yet
        self._pending_sends: dict[str, Send] = {}
        # Sends whose entry into the conversation would have been seen.
        self._resendable_sends: set[str] = set()
        self._turn_ids: dict[str, str] = {}  # of the turn that accepted each pending redirect
        # Redirects that are being searched for in the thread's history.
        self._searched_sends: set[str] = set()
        self._file_changes: dict[str, list[Message]] = {}
        self._awaited_commands: set[str] = set()  # item ids of the commands since the model's last output
        self._block_reason: str | None = None  # of a hook in the running turn
        self._interrupt_count = 0
        self._plan_text: str | None = None
        capabilities = {"experimentalApi": True, "optOutNotificationMethods": _UNUSED_NOTIFICATIONS}
        params = {"clientInfo": {"name": "oko", "version": __version__}, "capabilities": capabilities}
        self._send_request("initialize", params, self._finish_handshake)

    def select_session(self, session: str) -> None:
        if session == self._thread_id:
            return
        for thread in self._subscribed_threads:  # a subscriber keeps a thread loaded, and locked
            self._send_request("thread/unsubscribe", {"threadId": thread})
        self._thread_id, self._thread_status, self._plan_text, self.state = session, None, None, None
        self._subscribed_threads.clear()
        self._resendable_sends.clear()
        self._server_requests, self._pending_sends, self._turn_ids = {}, {}, {}
        if self._is_initialized:
            self._read_thread(session)

    def list_redirects(self) -> list[Redirect]:
        return [Redirect(self._pending_sends[send_id], turn) for send_id, turn in self._turn_ids.items()]

    def restore_redirects(self, redirects: Sequence[Redirect]) -> None:
        for redirect in redirects:
            if redirect.send.session == self._thread_id:
                self._pending_sends[redirect.send.id] = redirect.send
                self._turn_ids[redirect.send.id] = redirect.turn_id

    def receive_message(self, message: Message) -> None:
        if "method" not in message:
            on_result, on_error = self._response_handlers.pop(message["id"])
            if "error" in message and on_error:
                on_error(message["error"]["message"])
            elif "result" in message and on_result:
                on_result(message["result"])
        elif "id" not in message:
            self._handle_notification(message["method"], message.get("params") or {})
        elif request := parse_request(message, self._file_changes):
            self._server_requests[request.rpc_id] = request
        self._update_state()

    def execute_command(self, command: Command) -> None:
        match command:
            case Send() if command.session != self._thread_id:
                self.results[command.id] = f"it has moved from session {command.session} to {self._thread_id}"
            case Send() if link := LINKED_MENTION.search(command.text):
                mention = truncate_to_line(link[0], 80)
                self.results[command.id] = f"it would load what {mention} links to; remove that link"
            case Send() if command.session in self._subscribed_threads:
                self._start_turn(command)
            case Send():
                self._subscribe_and_start_turn(command)
            case Answer():
                self._answer_request(command)
            case Interrupt() if self._server_requests:
                self.results[command.id] = "a dialog has opened"
            case Interrupt():
                self._interrupt_turn(command.id, self._thread_id)
        self._update_state()

    def _send_request(
        self,
        method: str,
        params: Message,
        on_result: ResultHandler | None = None,
        on_error: ErrorHandler | None = None,
    ) -> None:
        rpc_id = next(self._rpc_ids)
        self._response_handlers[rpc_id] = on_result, on_error
        self.outgoing_messages.append({"id": rpc_id, "method": method, "params": params})

    def _update_state(self) -> None:
        for send_id in self._turn_ids.keys() - self._pending_sends.keys():
            del self._turn_ids[send_id]
        if self._thread_status is None:
            return
        dialog = next((request.dialog for request in self._server_requests.values()), None)
        if dialog is None and (flags := self._thread_status.get("activeFlags")):
            kind = DialogKind.PERMISSION if "waitingOnApproval" in flags else DialogKind.QUESTION
            dialog = Dialog(kind, "")
        self.state = ChannelState(
            busy=self._thread_status["type"] == "active",
            dialog=dialog,
            pending=frozenset(self._pending_sends),
            interrupt_count=self._interrupt_count,
            plan=self._plan_text,
        )

    # Threads

    def _finish_handshake(self, _result: Message) -> None:
        self._is_initialized = True
        self.outgoing_messages.append({"method": "initialized"})
        if self._thread_id:
            self._read_thread(self._thread_id)

    def _read_thread(self, thread: str) -> None:
        self._send_request("thread/read", {"threadId": thread}, partial(self._handle_thread, thread))
        self._send_request("thread/loaded/list", {}, self._read_other_threads)

    def _read_other_threads(self, result: Message) -> None:
        for thread in set(result["data"]) - {self._thread_id}:
            self._send_request("thread/read", {"threadId": thread}, partial(self._handle_thread, thread))

    def _handle_thread(self, thread: str, result: Message) -> None:
        self._set_status(thread, result["thread"]["status"])

    def _set_status(self, thread: str, status: Message) -> None:
        if thread == self._thread_id:
            self._thread_status = status
            if status["type"] != "notLoaded":
                self._subscribe_to_thread(thread)
            if status["type"] != "active":
                self._resolve_unobserved_sends()
        elif status.get("activeFlags"):  # a sub-agent, whose dialog the TUI shows too
            self._subscribe_to_thread(thread)

    def _subscribe_to_thread(self, thread: str) -> None:
        """Fails until the thread's first turn has started. The server then replays the open requests."""
        if thread not in self._subscribed_threads:
            params = {"threadId": thread, "excludeTurns": True}
            self._send_request("thread/resume", params, lambda _: self._handle_subscription(thread))

    def _handle_subscription(self, thread: str) -> None:
        self._subscribed_threads.add(thread)
        if thread == self._thread_id and self._thread_status and self._thread_status["type"] == "idle":
            self._read_plan()

    def _read_plan(self) -> None:
        """The TUI asks for a plan's approval itself, after the turn. Only the history has the plan's text."""

        def find_plan(page: Message) -> None:
            items = (entry["item"] for entry in page["data"] if entry["turnId"] == page["data"][0]["turnId"])
            self._plan_text = next((item["text"] for item in items if item["type"] == "plan"), None)

        params = {"threadId": self._thread_id, "sortDirection": "desc", "limit": _PLAN_PAGE_SIZE}
        self._send_request("thread/items/list", params, find_plan)

    def _handle_notification(self, method: str, params: Message) -> None:
        if method == "thread/status/changed":
            self._set_status(params["threadId"], params["status"])
        elif method == "thread/started":  # a thread holds its lock, and so is bound, before it can be read
            self._handle_thread(params["thread"]["id"], params)
        elif method == "serverRequest/resolved":
            self._server_requests.pop(params["requestId"], None)
        elif method == "item/started":
            self._handle_item(params["item"], params["threadId"])
        elif method == "turn/completed":
            self._handle_turn_end(params["threadId"], params["turn"]["status"])
        elif method == "item/commandExecution/outputDelta":
            self.output_count += 1
        elif method == "hook/completed" and params["threadId"] == self._thread_id:
            self._handle_hook(params["run"])

    def _handle_item(self, item: Message, thread: str) -> None:
        if item["type"] == "fileChange":
            self._file_changes[item["id"]] = item["changes"]
        elif item["type"] == "userMessage":
            self._pending_sends.pop(item.get("clientId") or "", None)
        if thread == self._thread_id:
            if item["type"] == "commandExecution":
                self._awaited_commands.add(item["id"])
            else:
                self._awaited_commands.clear()

    # Sends

    def _subscribe_and_start_turn(self, send: Send) -> None:
        """Only a subscriber is notified that a hook has blocked the message.

        A new thread accepts no subscriber until it has a rollout, which a read of its turns creates.
        """

        def start_turn(_outcome: object) -> None:
            if send.session == self._thread_id:
                self._start_turn(send)
            else:
                self.execute_command(send)

        def handle_subscription(result: Message) -> None:
            self._subscribed_threads.add(send.session)
            start_turn(result)

        def subscribe(on_error: ErrorHandler) -> None:
            params = {"threadId": send.session, "excludeTurns": True}
            self._send_request("thread/resume", params, handle_subscription, on_error)

        def create_rollout(_error: str) -> None:
            params = {"threadId": send.session, "includeTurns": True}
            self._send_request("thread/read", params, lambda _: subscribe(start_turn), start_turn)

        subscribe(create_rollout)

    def _start_turn(self, send: Send) -> None:
        """During a turn, turn/start steers it."""

        def accept_send(result: Message) -> None:
            self._starting_sends.discard(send.id)
            if send.steer:
                self._turn_ids[send.id] = result["turn"]["id"]
            self.results.setdefault(send.id, None)
            self._subscribe_to_thread(send.session)

        def reject_send(reason: str) -> None:
            self._starting_sends.discard(send.id)
            self._pending_sends.pop(send.id, None)
            self.results[send.id] = reason

        self._pending_sends[send.id] = send
        self._turn_ids.pop(send.id, None)
        self._starting_sends.add(send.id)
        if send.session in self._subscribed_threads:
            self._resendable_sends.add(send.id)
        params = {"threadId": send.session, "input": build_input(send.text), "clientUserMessageId": send.id}
        self._send_request("turn/start", params, accept_send, reject_send)

    def _resolve_unobserved_sends(self) -> None:
        """Once the thread is idle, for the sends that may have entered while Oko was not subscribed."""
        tracked_ids = self._resendable_sends | self._starting_sends | self._searched_sends
        for send_id in [pending_id for pending_id in self._pending_sends if pending_id not in tracked_ids]:
            if turn_id := self._turn_ids.get(send_id):
                self._searched_sends.add(send_id)
                self._resend_unless_recorded(Redirect(self._pending_sends[send_id], turn_id))
            else:
                del self._pending_sends[send_id]

    def _resend_unless_recorded(self, redirect: Redirect, cursor: str | None = None) -> None:
        """Reads history backwards, through the turn that accepted `redirect`. Turn ids are time-ordered."""
        send = redirect.send

        def finish_search(*, is_dropped: bool) -> None:
            self._searched_sends.discard(send.id)
            if self._pending_sends.pop(send.id, None) and is_dropped:
                self.execute_command(send)

        def search_page(page: Message) -> None:
            if any(entry["item"].get("clientId") == send.id for entry in page["data"]):
                finish_search(is_dropped=False)
            elif page["nextCursor"] and all(entry["turnId"] >= redirect.turn_id for entry in page["data"]):
                self._resend_unless_recorded(redirect, page["nextCursor"])
            else:
                finish_search(is_dropped=True)

        params = {
            "threadId": send.session,
            "sortDirection": "desc",
            "limit": _HISTORY_PAGE_SIZE,
            "cursor": cursor,
        }
        self._send_request(
            "thread/items/list", params, search_page, lambda _: finish_search(is_dropped=False)
        )

    def _handle_hook(self, run: Message) -> None:
        """`run` does not identify the blocked message, which is the one still pending when the turn ends."""
        if run["eventName"] == "userPromptSubmit" and run["status"] in ("blocked", "stopped"):
            self._block_reason = "\n".join(entry["text"] for entry in run["entries"])

    def _handle_turn_end(self, thread: str, status: str) -> None:
        self._server_requests = {
            rpc_id: request for rpc_id, request in self._server_requests.items() if request.thread != thread
        }
        if thread != self._thread_id:
            return
        self._interrupt_count += status == "interrupted"
        self._file_changes.clear()
        self._plan_text = None
        if status == "completed":
            self._read_plan()
        started_ids = self._resendable_sends - self._starting_sends
        for send_id in [pending_id for pending_id in self._pending_sends if pending_id in started_ids]:
            send = self._pending_sends.pop(send_id)
            if status == "interrupted":  # the server has dropped it
                self._start_turn(send)
            elif self._block_reason is not None:
                self.results[send_id] = f"a UserPromptSubmit hook blocked it: {self._block_reason}"
        self._block_reason = None
        self._resendable_sends &= self._pending_sends.keys()

    # Answers and interrupts

    def _answer_request(self, answer: Answer) -> None:
        for request in self._server_requests.values():
            if request.dialog.request_id == answer.request_id:
                break
        else:
            self.results[answer.id] = "the dialog has closed"
            return
        if result := request.build_result(answer):
            self.outgoing_messages.append({"id": request.rpc_id, "result": result})
            self.results[answer.id] = None
        else:
            self._interrupt_turn(answer.id, request.thread)

    def _interrupt_turn(self, command_id: str, thread: str | None) -> None:
        """An interrupt leaves the turn's command running, so it is terminated next."""
        awaited_commands = frozenset(self._awaited_commands)
        reject = partial(self.results.__setitem__, command_id)

        def interrupt(turns: Message) -> None:
            if active_turn := next((turn for turn in turns["data"] if turn["status"] == "inProgress"), None):
                params = {"threadId": thread, "turnId": active_turn["id"]}
                self._send_request("turn/interrupt", params, list_commands, reject)
            else:
                self.results[command_id] = None

        def list_commands(_result: Message) -> None:
            self.results[command_id] = None
            self._send_request("thread/backgroundTerminals/list", {"threadId": thread}, terminate_commands)

        def terminate_commands(terminals: Message) -> None:
            for terminal in terminals["data"]:
                if terminal["itemId"] in awaited_commands:
                    params = {"threadId": thread, "processId": terminal["processId"]}
                    self._send_request("thread/backgroundTerminals/terminate", params)

        params = {"threadId": thread, "limit": 1, "itemsView": "notLoaded"}
        self._send_request("thread/turns/list", params, interrupt, reject)
