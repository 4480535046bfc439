"""Handlers for the operator's rulings."""

import time

import trio
from attrs import asdict, frozen

from oko.actors.governance.send_validation import SendValidator
from oko.actors.model import ModelActor
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.api.rulings import (
    HookBinding,
    ListRulingsRequest,
    ListRulingsResponse,
    RecordRulingRequest,
    RecordRulingResponse,
    Rulings,
    SupersedeRulingRequest,
    SupersedeRulingResponse,
)
from oko.core.callers import OPERATOR
from oko.core.entries import Entry, Kind, ReadError
from oko.core.errors import Refusal, UsageError
from oko.core.governance.rulings import OperatorDecision, Ruling, parse_subjects
from oko.core.shell import quote_identifier
from oko.core.text import truncate_to_line
from oko.core.times import format_time
from oko.io import tama
from oko.io.registers import rulings
from oko.io.system.home import Home
from oko.io.transcripts.message_stream import MessageStream
from oko.service.context import RequestContext
from oko.service.handlers.dates import parse_date_parameter
from oko.service.registry import handles
from oko.service.resolver import SessionResolver


@frozen
class RulingsHandlers:
    _home: Home
    _store: RegisterStore
    _resolver: SessionResolver
    _model: Ref[ModelActor]
    _send_validator: SendValidator

    @handles(Rulings.record)
    async def record_ruling(
        self, context: RequestContext, request: RecordRulingRequest
    ) -> RecordRulingResponse:
        if not request.subjects:
            raise UsageError("oko rulings record requires --subject <subject>, such as no-ssh or hook:<id>")
        recorder = await self._resolve_recorder(context, request.by or "")
        decision = await self._build_decision(context, request, parse_subjects(request.subjects))
        ruling = await self._store.write(rulings.record_ruling, decision, recorder, format_time(time.time()))
        return await self._build_response(ruling)

    @handles(Rulings.supersede)
    async def supersede_ruling(
        self, context: RequestContext, request: SupersedeRulingRequest
    ) -> SupersedeRulingResponse:
        """With a statement, a new ruling replaces the old one, and inherits its subjects by default."""
        recorder = await self._resolve_recorder(context, request.by or OPERATOR)
        old_ruling, decision = await self._store.read(rulings.get_ruling, request.id), None
        if SupersedeRulingRequest(id=request.id, by=request.by) != request:
            subjects = parse_subjects(request.subjects or old_ruling.subjects)
            decision = await self._build_decision(context, request, subjects)
        old_ruling, *new_rulings = await self._store.write(
            rulings.supersede_ruling, old_ruling.id, decision, recorder, format_time(time.time())
        )
        return SupersedeRulingResponse(
            old_ruling, await self._build_response(new_rulings[0]) if new_rulings else None
        )

    @handles(Rulings.list)
    async def list_rulings(self, context: RequestContext, request: ListRulingsRequest) -> ListRulingsResponse:
        stored_rulings = (
            await self._store.read(rulings.list_rulings, request.all) if self._store.exists() else []
        )
        response = ListRulingsResponse(stored_rulings, tama.find_catalogue_path(self._home), [], [])
        active_rulings = [ruling for ruling in stored_rulings if not ruling.superseded_at]
        try:
            for hook in tama.load_blocking_hooks(self._home):
                bound_ids = hook.find_ruling_ids(active_rulings)
                response.hooks.append(
                    HookBinding(hook.id, bound_ids, None if bound_ids else hook.binding_command)
                )
        except Refusal as refusal:
            response.unread.append(ReadError(response.catalogue or "", str(refusal)))
        return response

    async def _build_response(self, ruling: Ruling) -> RecordRulingResponse:
        stopped_ids = await self._send_validator.recheck_held_messages()
        try:
            needs_model = await self._model.ask(ModelActor.get_settings) is None
        except Refusal:
            needs_model = True
        return RecordRulingResponse(
            **asdict(ruling, recurse=False), stopped=stopped_ids, needs_model=needs_model
        )

    async def _resolve_recorder(self, context: RequestContext, raw_name: str) -> str:
        """The operator may pass any name. A session must pass its own."""
        if not (recorder := truncate_to_line(raw_name)):
            raise UsageError(
                "oko rulings record requires --by <who>: operator, or the session that records it"
            )
        if recorder.lower() == OPERATOR:
            recorder = OPERATOR
        else:
            recorder = await self._resolver.resolve_session_or_raw_id(recorder)
        context.require_own_name(recorder, "ruling")
        return recorder

    async def _build_decision(
        self, context: RequestContext, request: RecordRulingRequest, subjects: tuple[str, ...]
    ) -> OperatorDecision:
        if request.text is not None and request.session is None and request.ordinal is None:
            if not context.caller.is_operator:
                raise context.build_forbidden_error(
                    "pass --text as the operator's words: it can cite them with --session <id> --ordinal <n>"
                )
            # A ruling is quoted with its UTC date.
            timestamp = await parse_date_parameter("--said-at", request.said_at, utc_midnight=True)
            said_at = format_time(time.time() if timestamp is None else timestamp)
            return OperatorDecision(subjects=subjects, said=request.text.strip(), said_at=said_at)
        if request.text is not None or request.session is None or request.ordinal is None:
            raise UsageError("a ruling's words are --session <id> with --ordinal <n>, or else --text <words>")
        if request.said_at:
            raise UsageError("--said-at requires --text; a session's message has its own time")
        session = await self._resolver.resolve_transcript_session(
            request.session, "cannot quote its messages"
        )
        message = await trio.to_thread.run_sync(_find_operator_message, self._home, session, request.ordinal)
        if message.sender != OPERATOR and (message.sender or not context.caller.is_operator):
            raise Refusal(
                f"nothing shows that the operator typed message {request.ordinal} of {session}; the "
                "operator can give its words with --text <words>"
            )
        if message.timestamp is None:
            raise Refusal(
                f"message {request.ordinal} of {session} has no date to quote; the operator can give "
                "its words with --text <words> --said-at <date>"
            )
        said_at = format_time(message.timestamp)
        return OperatorDecision(
            subjects=subjects, session=session, ordinal=request.ordinal, said=message.text, said_at=said_at
        )


def _find_operator_message(home: Home, session: str, ordinal: int) -> Entry:
    """`ordinal` counts only the operator's messages, so no other sender's message can be cited."""
    message_stream = MessageStream(home, session, None, [Kind.USER])
    entries = (*batch for batch in message_stream.read_batches())
    message = next((entry for entry in entries if entry.ordinal == ordinal), None)
    if message is None:
        read_errors = message_stream.drain_read_errors()
        read_error_suffix = f" ({read_errors[0].source}: {read_errors[0].cause})" if read_errors else ""
        raise Refusal(
            f"session {session} has no message {ordinal} from the operator{read_error_suffix}; "
            f"`oko sessions messages {quote_identifier(session)} --kind user --json` gives each one's ordinal"
        )
    if message.copied:
        raise Refusal(
            f"message {ordinal} of {session} was copied by a fork; cite the session that it was said in"
        )
    return message
