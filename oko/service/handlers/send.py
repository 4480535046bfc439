"""`sessions.send`: validates the request, then delivers to each target independently."""

from collections import defaultdict

from attrs import evolve, frozen

from oko.actors.control.handovers import find_pending_handovers
from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.governance.send_validation import SendValidator, ValidatedSend
from oko.actors.registers import RoleRegister
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.api.send import SendEachRequest, SendOperations, SendRequest
from oko.core.control.rate_limits import ControlTrigger
from oko.core.delivery.records import NEW_DEFECT, SendPlan
from oko.core.delivery.state import DeliveryResult, DeliveryStatus, Intervention, sanitize_text
from oko.core.errors import Refusal, UsageError
from oko.core.governance.defects import Defect, DefectState
from oko.core.roles import Roles, get_supervisor, list_executors, require_supervisor
from oko.core.send_report import FailedMessage, SendReport
from oko.core.shell import escape_leading_dash, format_command, quote_identifier
from oko.io.registers import defects, deliveries, work_items
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.registry import handles
from oko.service.resolver import SessionResolver

_MAX_INLINE_RETRY_CHARACTERS = 200  # a longer message is not repeated in the printed command


def _format_retry(request: SendRequest, label: str, defect: str | None, message_id: str) -> str:
    argv = ["oko", "sessions", "send", escape_leading_dash(label)]
    argv += ["--defect", defect] if defect else []
    argv += ["--intervention", request.intervention] * (request.intervention is not Intervention.MESSAGE)
    argv += ["--submit"] * request.submit + ["--now"] * request.now
    text = request.text or ""
    is_inline = (
        0 < len(text) <= _MAX_INLINE_RETRY_CHARACTERS and text.isprintable() and not text.startswith("-")
    )
    return format_command([*argv, *(["--text", text] if is_inline else ["--text-of", message_id])])


@frozen
class SendHandlers:
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _role_register: Ref[RoleRegister]
    _resolver: SessionResolver
    _dispatcher: Dispatcher
    _send_validator: SendValidator

    @handles(SendOperations.send)
    async def send_message(self, context: RequestContext, request: SendRequest) -> SendReport:
        """A failed target is a row under `failed`, not an error, so that the other results are returned."""
        return await self.execute_send(context, request)

    @handles(SendOperations.send_each)
    async def send_to_each(self, context: RequestContext, request: SendEachRequest) -> SendReport:
        """Submits to each of `ids`. With several, a refused target is a row under `failed`, not an error."""
        if not request.ids:
            raise UsageError("sessions.send_each requires at least one of `ids`")
        template = SendRequest(id="", text=request.text, submit=True, defect=request.defect, now=request.now)
        text = await self.load_text(template)
        roles = await self._role_register.ask(RoleRegister.load_roles)
        reports: list[SendReport] = []

        def report_refusal(key: str, name: str | None, refusal: Refusal) -> None:
            if len(request.ids) == 1:
                raise refusal
            failure = FailedMessage(key, name, DeliveryStatus.REFUSED, "", str(refusal), None)
            reports.append(SendReport(None, failed=[failure]))

        # The targets of one defect share a send, which makes them a cohort. An inferred `new` is not shared.
        batches: defaultdict[tuple[str | None, str], dict[str, ResolvedTarget]] = defaultdict(dict)
        for raw_id in request.ids:
            try:
                target = await self._resolver.resolve_target(raw_id)
                item = self._find_unmerged_item(context, target)
                defect = request.defect or await self._infer_defect(roles, target, item)
                self._check_target(context, roles, target, evolve(template, defect=defect))
                reason = self._dispatcher.find_message_refusal(target.terminal)
                if reason and not context.caller.is_operator:  # before it reopens or records a work item
                    raise Refusal(reason)
                if item and item.state is DefectState.REPAIRED and item.id == (defect or "").upper():
                    if target.terminal and not self._fleet.is_running(target.key):
                        name = target.terminal.launch.name
                        verb = "restart" if target.is_plain_program else "sessions resume"
                        raise Refusal(
                            f"{name} has ended, so nothing was sent and {item.id} stays repaired; "
                            f"`oko {verb} {name}` continues it"
                        )
                    reason = "a message to its agent followed"
                    await self._store.write(
                        work_items.reopen_item, item.id, target.key, context.caller.name, reason
                    )
            except Refusal as refusal:
                report_refusal(raw_id, None, refusal)
            else:
                is_shared = request.defect or defect != NEW_DEFECT
                batches[defect, "" if is_shared else target.key][target.key] = target

        refused_batches: list[tuple[list[ResolvedTarget], Refusal]] = []

        async def send_batch(key: tuple[str | None, str]) -> None:
            batch_request, targets = evolve(template, defect=key[0]), list(batches[key].values())
            try:
                reports.append(await self._send_to_targets(context, batch_request, text, roles, targets))
            except Refusal as refusal:
                refused_batches.append((targets, refusal))

        await run_concurrently(send_batch, batches, len(batches))
        for targets, batch_refusal in refused_batches:
            for target in targets:
                report_refusal(
                    target.key, target.terminal.launch.name if target.terminal else None, batch_refusal
                )
        defect_ids = {report.defect for report in reports if report.sent or report.defect}
        return SendReport(
            defect_ids.pop() if len(defect_ids) == 1 else None,
            [message for report in reports for message in report.sent],
            [message for report in reports for message in report.failed],
        )

    def _find_unmerged_item(self, context: RequestContext, target: ResolvedTarget) -> Defect | None:
        """An executor's message to its supervisor is not about the supervisor's work."""
        if not context.can_control(target):
            return None
        if self._fleet.hosts.get_host(target.key):
            items = map(self._fleet.work_items.get, self._fleet.hosts.item_aliases.values())
            return next((item for item in items if item and item.owner == target.key), None)
        workspace = self._fleet.work.find_workspace(target.key)
        return workspace.item if workspace and workspace.item and workspace.item.is_unfinished else None

    async def _infer_defect(self, roles: Roles, target: ResolvedTarget, item: Defect | None) -> str | None:
        """Returns the target's one unmerged work item. With none, an executor gets `NEW_DEFECT`."""
        if get_supervisor(roles, target.session) is None and not target.is_starting_executor:
            return item.id if item else None
        titles = (await self._store.read(defects.list_open_defects_by_session, [target.key])).get(
            target.key, {}
        )
        titles |= {item.id: item.title} if item else {}
        if len(titles) > 1:
            choices = ", ".join(f"{defect} ({title})" for defect, title in titles.items())
            raise Refusal(
                f"{self._fleet.get_label(target.key)} has several open work items: {choices}; "
                "name one with --defect <id>, or open another with --defect new"
            )
        return next(iter(titles), NEW_DEFECT)

    async def execute_send(
        self, context: RequestContext, request: SendRequest, checked_ruling: int | None = None
    ) -> SendReport:
        """`checked_ruling` is the newest ruling that the message has already been checked against."""
        text, roles, targets = await self._prepare_send(context, request)
        return await self._send_to_targets(context, request, text, roles, targets, checked_ruling)

    async def _send_to_targets(
        self,
        context: RequestContext,
        request: SendRequest,
        text: str,
        roles: Roles,
        targets: list[ResolvedTarget],
        checked_ruling: int | None = None,
    ) -> SendReport:
        validated_send = await self._validate_instruction(request, text, roles, targets, checked_ruling)
        plan, handovers = await self._plan_send(context, request, text, targets, roles, validated_send)
        plan = evolve(plan, text_of=request.text_of)
        defect, results = await self._dispatcher.dispatch_send(plan, targets, handovers)

        def format_retry(key: str, message_id: str) -> str:
            return _format_retry(request, self._fleet.get_label(key), defect, message_id)

        report = SendReport(defect)
        for target, result in zip(targets, results, strict=True):
            launch_record = target.terminal.launch if target.terminal else None
            tone = validated_send.standing_tones.get(target.key) if validated_send else None
            remote_name = None if self._fleet.has_agent(target.key) else self._fleet.get_label(target.key)
            remote_name = None if remote_name == target.key else remote_name
            report.add_result(target.key, launch_record, tone, result, format_retry, remote_name)
        return report

    async def send_question(
        self, context: RequestContext, request: SendRequest, targets: list[ResolvedTarget]
    ) -> list[DeliveryResult]:
        """A question is no instruction, so it has no defect and no standing opening. Rulings still apply."""
        text = await self._read_text(request)
        roles = await self._role_register.ask(RoleRegister.load_roles)
        plan, _ = await self._plan_send(context, request, text, targets, roles, None)
        if any(get_supervisor(roles, target.session) for target in targets):
            plan = evolve(plan, newest_ruling=await self._send_validator.validate_question(text))
        _, results = await self._dispatcher.dispatch_send(plan, targets)
        return results

    async def check_send(self, context: RequestContext, request: SendRequest) -> int | None:
        """Raises what `execute_send` would before it records anything. Returns its `checked_ruling`."""
        text, roles, targets = await self._prepare_send(context, request)
        validated_send = await self._validate_instruction(request, text, roles, targets, None)
        return validated_send.newest_ruling if validated_send else None

    async def _prepare_send(
        self, context: RequestContext, request: SendRequest
    ) -> tuple[str, Roles, list[ResolvedTarget]]:
        text = await self.load_text(request)
        roles = await self._role_register.ask(RoleRegister.load_roles)
        targets = await self._resolve_targets(roles, request)
        for target in targets:
            self._check_target(context, roles, target, request)
        return text, roles, targets

    async def _validate_instruction(
        self,
        request: SendRequest,
        text: str,
        roles: Roles,
        targets: list[ResolvedTarget],
        checked_ruling: int | None,
    ) -> ValidatedSend | None:
        """Returns None if no target is an executor."""
        executors = {recipient.key for recipient in targets if get_supervisor(roles, recipient.session)}
        if not (executors and request.defect):
            return None
        return await self._send_validator.validate_send(
            text, executors, request.defect, should_assign=request.assign, checked_ruling=checked_ruling
        )

    async def load_text(self, request: SendRequest) -> str:
        """Checks the usage of `request`, and returns its text as it will be typed."""
        _check_usage(request)
        return await self._read_text(request)

    async def _read_text(self, request: SendRequest) -> str:
        if request.text_of is None:
            return sanitize_text(request.text or "")
        return await self._store.read(deliveries.read_verified_text, request.text_of)

    async def _plan_send(
        self,
        context: RequestContext,
        request: SendRequest,
        text: str,
        targets: list[ResolvedTarget],
        roles: Roles,
        validated_send: ValidatedSend | None,
    ) -> tuple[SendPlan, dict[str, list[ControlTrigger]]]:
        """Also returns, by executor, the trigger of each handover that precedes the message."""
        openings = dict(validated_send.openings) if validated_send else {}
        literal_keys = {target.key for target in targets if self._find_opening_refusal(target)}
        openings |= dict.fromkeys(literal_keys & openings.keys(), "")  # it might run an opening as a command
        handovers = {}
        if openings and request.submit:
            executor_roles = (roles[executor] for executor in openings if executor not in literal_keys)
            handovers = await find_pending_handovers(self._home, self._fleet, self._store, executor_roles)
        for session, (_, handover) in handovers.items():
            openings[session] += f"{handover}\n\n"
        sender = await self._find_author(context, request)
        recipients = self._dispatcher.build_recipients(targets, text, openings or None)
        if context.request_address:
            recipients = tuple(evolve(other, address=context.request_address) for other in recipients)
        send_plan = SendPlan(
            sender=sender,
            signature=self._dispatcher.format_signature(sender),
            text=text,
            submit=request.submit,
            now=request.submit and (request.now or request.intervention is Intervention.REDIRECT),
            defect=request.defect,
            assign=request.assign,
            intervention=request.intervention,
            recipients=recipients,
            newest_ruling=validated_send.newest_ruling if validated_send else None,
            request_key=context.request_key,
        )

        return send_plan, {session: [trigger] for session, (trigger, _) in handovers.items()}

    def _find_opening_refusal(self, target: ResolvedTarget) -> str | None:
        """Returns why `target` gets no opening, or None."""
        if self._fleet.hosts.takes_only_operator_text(target.key):
            return f"{self._fleet.get_label(target.key)} is a plain program without `acceptsMessages`"
        return self._dispatcher.find_message_refusal(target.terminal)

    async def _find_author(self, context: RequestContext, request: SendRequest) -> str:
        """An agent's message that the operator resends keeps its original sender."""
        if request.text_of and context.caller.is_operator:
            return (await self._store.read(deliveries.get_delivery, request.text_of)).sender
        return context.caller.name

    async def _resolve_targets(self, roles: Roles, request: SendRequest) -> list[ResolvedTarget]:
        if request.executors_of is None:
            return [await self._resolver.resolve_target(request.id or "")]
        return await self.list_executor_targets(roles, request.executors_of)

    async def list_executor_targets(self, roles: Roles, raw_supervisor_id: str) -> list[ResolvedTarget]:
        supervisor = await self._resolver.resolve_session_or_raw_id(raw_supervisor_id)
        require_supervisor(roles, supervisor)
        targets = [self._fleet.get_target(session) for session in list_executors(roles, supervisor)]
        targets += map(ResolvedTarget.from_terminal, self._fleet.list_starting_executors(supervisor))
        if targets:
            return targets
        label = quote_identifier(self._fleet.get_label(supervisor))
        raise Refusal(
            f"supervisor {self._fleet.get_label(supervisor)} has no executors; start one with "
            f"`oko sessions start --harness <harness> --supervisor {label}`"
        )

    def _check_target(
        self, context: RequestContext, roles: Roles, target: ResolvedTarget, request: SendRequest
    ) -> None:
        context.require_send_to(target)
        is_executor = get_supervisor(roles, target.session) is not None or target.is_starting_executor
        if request.as_standing and not is_executor:
            raise UsageError(
                f"oko sessions send --as-standing requires recorded executor targets, and "
                f"{self._fleet.get_label(target.key)} is not one; omit --as-standing"
            )
        if request.as_standing and (reason := self._find_opening_refusal(target)):
            raise Refusal(f"--as-standing requires the standing opening, and {reason}")
        if is_executor and not request.defect:
            raise build_missing_defect_error(self._fleet.get_label(target.key))
        if request.assign and (target.is_starting_executor or not is_executor):
            label = quote_identifier(self._fleet.get_label(target.key))
            raise Refusal(
                f"{self._fleet.get_label(target.key)} is not a recorded executor, so --assign cannot "
                f"give it a defect; record it with `oko sessions role set {label} executor "
                "--supervisor <id> --by <who>`"
            )
        if request.assign:
            self._dispatcher.require_readable_transcript(target)


def _check_usage(request: SendRequest) -> None:
    if (request.text is None) == (request.text_of is None):
        raise UsageError("oko sessions send requires --text <text> or --text-of <message>, and not both")
    if request.id is not None and request.executors_of is not None:
        raise UsageError(
            "oko sessions send --executors-of reaches every executor of a supervisor; it takes no ID"
        )
    if request.id is None and request.executors_of is None:
        raise UsageError("oko sessions send requires <id>, or --executors-of <supervisor>")
    if request.assign and request.executors_of is not None:
        raise UsageError("oko sessions send --assign gives a defect to one executor; it needs a single ID")
    if request.assign and not request.defect:
        raise UsageError("oko sessions send --assign requires --defect <id>, the defect to assign")
    if request.assign and not request.submit:
        raise UsageError("oko sessions send --assign requires --submit; a draft cannot transfer ownership")
    if request.now and not request.submit:
        raise UsageError("oko sessions send --now requires --submit; a draft reaches no turn")


def build_missing_defect_error(executor: str) -> Refusal:
    return Refusal(
        f"{executor} is a supervised executor, so a message to it requires --defect <id>; record the failure "
        "first with `oko defects record --title <title>`, or add `--defect new` to do that in the same step"
    )
