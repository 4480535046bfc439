"""`sessions.answer`: answers a dialog, then sends as a message any text that the answer could not carry."""

from attrs import evolve, frozen

from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.terminal import Terminal
from oko.api.answers import AnswerDialogRequest, AnswerDialogResponse, AnswersOperations
from oko.api.send import SendRequest
from oko.core.answers import build_answer
from oko.core.delivery.state import DeliveryStatus
from oko.core.errors import Refusal, UsageError
from oko.core.program_summary import describe_missing_transcript
from oko.core.screen_state import Decision
from oko.core.shell import quote_identifier
from oko.core.terminals import LaunchRecord
from oko.core.transcripts.tool_calls import format_arguments, get_command
from oko.service.context import RequestContext
from oko.service.handlers.send import SendHandlers
from oko.service.registry import handles
from oko.service.resolver import SessionResolver


@frozen
class AnswersHandlers:
    _fleet: FleetState
    _resolver: SessionResolver
    _dispatcher: Dispatcher
    _send_handlers: SendHandlers

    @handles(AnswersOperations.answer)
    async def answer_dialog(
        self, context: RequestContext, request: AnswerDialogRequest
    ) -> AnswerDialogResponse:
        """A CLI attributes the text of an answer to its user, so a session's text is always a message."""
        answer = build_answer(request.decision, request.text, request.answers)
        is_operator = context.caller.is_operator
        if request.defect and not answer.text:
            raise UsageError("--defect belongs to the --text of allow or deny; add that, or leave it out")
        if not is_operator and any(choice.text for choice in answer.answers):
            raise context.build_forbidden_error(
                "answer a question with text, which the agent would take for its user's; "
                "choose an --option, or deny with --text"
            )
        terminal, actor = await self._resolver.resolve_running_terminal(request.id)
        if (launch := self._fleet.terminals[terminal].launch).is_plain_program:
            consequence = f"cannot know what it asks or which key answers it; use `oko attach {launch.name}`"
            raise Refusal(describe_missing_transcript(launch.name, consequence))
        send_request = SendRequest(id=terminal, text=answer.text, submit=True, defect=request.defect)
        is_validated_send = bool(answer.text) and (not is_operator or bool(request.defect))
        checked_ruling = None
        if is_validated_send:
            checked_ruling = await self._send_handlers.check_send(context, send_request)
        calls = self._list_pending_calls(self._fleet.terminals[terminal].launch)
        outcome = await actor.ask(
            Terminal.answer_dialog,
            answer,
            request.dialog,
            is_operator=is_operator,
            can_embed_text=not is_validated_send,
        )
        dialog = outcome.dialog
        choices = zip(answer.answers, dialog.questions, strict=False)  # a denial has no answers
        response = AnswerDialogResponse(
            id=terminal,
            answered=answer.decision or Decision.ALLOW,
            kind=dialog.kind,
            dialog=outcome.request,
            calls=calls,
            answers=[choice.select_values(question.options) for choice, question in choices],
        )
        if not answer.text or outcome.has_embedded_text:
            return response
        send_request = evolve(send_request, now=outcome.should_steer)
        try:
            if is_validated_send:
                message, delivery = await self._send_validated_text(context, send_request, checked_ruling)
            else:
                message, delivery = await self._send_plain_text(context, send_request)
        except Refusal as refusal:
            raise Refusal(f"the dialog was answered, but its text was not delivered: {refusal}") from refusal
        return evolve(response, message=message, delivery=delivery)

    async def _send_validated_text(
        self, context: RequestContext, request: SendRequest, checked_ruling: int | None
    ) -> tuple[str, DeliveryStatus]:
        report = await self._send_handlers.execute_send(context, request, checked_ruling)
        if not report.sent:
            (failure,) = report.failed
            raise _build_delivery_error(failure.cause, failure.retry)
        return report.sent[0].message, report.sent[0].delivery

    async def _send_plain_text(
        self, context: RequestContext, request: SendRequest
    ) -> tuple[str, DeliveryStatus]:
        """The operator's reason is not an instruction, so an executor's needs no defect."""
        target = await self._resolver.resolve_target(request.id or "")
        result = await self._dispatcher.send_text(
            target, request.text or "", sender=context.caller.name, now=request.now
        )
        if not result.delivery.is_successful:
            label = quote_identifier(self._fleet.get_label(target.key))
            retry = f"oko sessions send {label} --submit --text-of {result.delivery_id}"
            raise _build_delivery_error(result.cause, retry if result.delivery.is_retryable else None)
        return result.delivery_id, result.delivery

    def _list_pending_calls(self, launch: LaunchRecord) -> list[str]:
        activity = self._fleet.activity.get(launch.key)
        calls = activity.list_open_calls(launch.started_at) if activity else ()
        return [f"{call.tool} {get_command(call) or format_arguments(call)}" for call in calls]


def _build_delivery_error(cause: str | None, retry_command: str | None) -> Refusal:
    return Refusal(f"{cause}; `{retry_command}` sends it again" if retry_command else str(cause))
