"""Handlers that install the hooks, and the one that a hook calls."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import trio
from attrs import evolve, frozen

from oko.actors.ledger.client import LedgerClient
from oko.actors.ledger.sweeper import Sweeper
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Transcripts
from oko.api.hooks import (
    ChangeHooksRequest,
    ChangeHooksResponse,
    HooksOperations,
    RunHookRequest,
    RunHookResponse,
)
from oko.core.errors import Refusal
from oko.core.ledger.hook_changes import HookChange
from oko.io.ledger.hook_rules import AvailableRules, HookSession, load_available_rules, load_fallback_rules
from oko.io.ledger.rules import read_standing_rules
from oko.io.model.settings import load_model_settings
from oko.io.storage.hook_installer import HookInstaller, open_locked_installer
from oko.io.storage.hook_targets import HookTarget
from oko.io.system.home import Home
from oko.io.system.repository import require_repository_root
from oko.io.system.timeouts import Timeouts
from oko.service.context import RequestContext
from oko.service.handlers.ledger_scope import LedgerResolver
from oko.service.registry import handles


@frozen
class HooksHandlers:
    _home: Home
    _fleet: FleetState
    _transcripts: Transcripts
    _sweeper: Ref[Sweeper]
    _ledger: LedgerClient
    _ledger_resolver: LedgerResolver
    _classifies_messages: bool  # whether this process has the model classify each new message

    @handles(HooksOperations.install)
    async def install_hooks(
        self, context: RequestContext, request: ChangeHooksRequest
    ) -> ChangeHooksResponse:
        """Makes each CLI request the standing rules at a session's start and after each compaction."""
        response = await self._apply_change(request, HookInstaller.plan_install)
        try:
            self._ledger_resolver.check_database(request)
            rules = await self._ledger.run_job(read_standing_rules)
        except Refusal as refusal:
            return evolve(response, cause=str(refusal))
        return evolve(response, rules=rules.select_rules(request.here, is_local_only=True).rules)

    @handles(HooksOperations.uninstall)
    async def uninstall_hooks(
        self, context: RequestContext, request: ChangeHooksRequest
    ) -> ChangeHooksResponse:
        return await self._apply_change(request, HookInstaller.plan_uninstall)

    @handles(HooksOperations.run)
    async def run_hook(self, context: RequestContext, request: RunHookRequest) -> RunHookResponse:
        """Returns a session's rules as text. A read failure is reported in the text, and not raised."""
        if not (hook_session := HookSession(self._home, request.harness, request.cwd)).is_in_scope:
            return RunHookResponse(None)
        try:
            self._ledger_resolver.check_database(request)
            available_rules = await self._read_rules()
            unstored_sessions = available_rules.rule_set.select_rules().unstored
            if unstored_sessions and await self._sweep_sessions(request, unstored_sessions):
                available_rules = await self._read_rules()
        except Refusal as refusal:
            available_rules = await trio.to_thread.run_sync(load_fallback_rules, self._home, refusal)
        recorder = None if self._is_classified_by_model(request.session) else request.session
        return RunHookResponse(
            hook_session.render_context(available_rules, request.program, recorder, request.part)
        )

    async def _apply_change(
        self, request: ChangeHooksRequest, action: Callable[[HookInstaller, HookTarget, str | None], None]
    ) -> ChangeHooksResponse:
        repository = require_repository_root(request.here) if request.here else None
        env = {str(name): str(value) for name, value in request.env.items()}

        def apply_changes() -> list[HookChange]:
            with open_locked_installer(self._home, env) as installer:
                is_uninstall = action is HookInstaller.plan_uninstall
                for target in installer.select_targets(request.harnesses, include_undeclared=is_uninstall):
                    try:
                        action(installer, target, repository)
                    except Refusal as refusal:
                        if request.harnesses or is_uninstall:
                            raise
                        installer.skip_target(target, str(refusal))
                if not request.dry_run:
                    installer.apply_changes()
                return installer.changes

        changes = await trio.to_thread.run_sync(apply_changes)
        return ChangeHooksResponse(changes, None, None, repository, request.dry_run)

    async def _read_rules(self) -> AvailableRules:
        return await self._ledger.run_job(lambda _: load_available_rules(self._home), Timeouts.hook_ledger)

    async def _sweep_sessions(self, request: RunHookRequest, sessions: Sequence[str]) -> bool:
        """The message of a rule recorded while no service was running has not been stored yet."""
        await self._ledger_resolver.prepare_request(request)
        local_sessions = list(filter(self._transcripts.inventory.list_sources, sessions))
        for session in local_sessions:
            with suppress(Refusal):  # the next read reports the error
                await self._sweeper.ask(Sweeper.sweep_session, session)
        return bool(local_sessions)

    def _is_classified_by_model(self, session: str | None) -> bool:
        if self._classifies_messages and session in self._fleet.roles:
            with suppress(Refusal):
                return bool((settings := load_model_settings(self._home)) and settings.daily_unasked)
        return False
