"""Validates a message to executors before it is typed: the defect, the rulings and the standing sources."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache

import trio
from attrs import frozen

from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.model import ModelClient
from oko.actors.registers.store import RegisterStore
from oko.core.errors import Refusal
from oko.core.governance.rulings import (
    COMPARISON_PROMPT,
    Ruling,
    RulingConflictError,
    TamaHook,
    build_comparison_data,
    find_comparison_error,
    require_bound_hooks,
)
from oko.core.governance.standing import ZERO_COUNTS, StandingCounts, StandingLevels, StandingTone
from oko.core.ids import RULING_IDS
from oko.io.registers import deliveries, rulings, scorecard, work
from oko.io.storage.declarations import load_declaration
from oko.io.system.home import Home
from oko.io.tama import load_blocking_hooks


@frozen
class ValidatedSend:
    newest_ruling: int  # of those that the message was compared with, or 0
    standing_tones: Mapping[str, StandingTone]
    openings: Mapping[str, str]


def load_levels(home: Home) -> StandingLevels:
    return load_declaration(home, "standing.json", StandingLevels)


@frozen
class SendValidator:
    _home: Home
    _store: RegisterStore
    _dispatcher: Dispatcher
    _model_client: ModelClient

    async def validate_send(
        self,
        text: str,
        executors: Collection[str],
        defect: str,
        *,
        should_assign: bool,
        checked_ruling: int | None = None,
    ) -> ValidatedSend:
        """Runs the local checks before it calls the model.

        `checked_ruling`, the `newest_ruling` of an earlier validation of `text`, avoids a model call.
        """
        active_rulings, counts = await self._store.read(
            work.load_validation_inputs, defect, executors, should_assign=should_assign
        )
        levels, hooks = load_levels(self._home), load_blocking_hooks(self._home)
        require_bound_hooks(hooks, active_rulings)
        if active_rulings and _get_newest_row(active_rulings) != checked_ruling:
            await self._compare_with_rulings(text, active_rulings, hooks)
            # The model may have taken a minute.
            counts = await self._store.read(scorecard.compute_standings, executors)

        @cache
        def build_opening(counts: StandingCounts) -> str:
            return f"{levels.get_level(counts).format_opening(counts)}\n\n"

        counts = {session: counts.get(session, ZERO_COUNTS) for session in executors}
        standing_tones = {session: levels.build_tone(session, counts[session]) for session in counts}
        openings = {session: build_opening(counts[session]) for session in counts}
        return ValidatedSend(_get_newest_row(active_rulings), standing_tones, openings)

    async def validate_question(self, text: str) -> int:
        """Returns the newest of the rulings that `text` was compared with, or 0."""
        active_rulings, hooks = await self._store.read(rulings.list_rulings), load_blocking_hooks(self._home)
        require_bound_hooks(hooks, active_rulings)
        if active_rulings:
            await self._compare_with_rulings(text, active_rulings, hooks)
        return _get_newest_row(active_rulings)

    async def recheck_held_messages(self) -> list[str]:
        """Compares the executors' held messages with a new ruling. Returns the ids of those refused."""
        active_rulings, held_sends = await self._store.read(work.load_recheck_inputs)
        refused_ids: list[str] = []

        async def compare_send(send_id: int, text: str) -> None:
            try:
                await self._compare_with_rulings(text, active_rulings, load_blocking_hooks(self._home))
                await self._store.write(
                    deliveries.record_compared_ruling, send_id, _get_newest_row(active_rulings)
                )
            except RulingConflictError as conflict:
                for record in await self._store.write(work.refuse_held_deliveries, send_id, str(conflict)):
                    refused_ids.append(record.id)
                    self._dispatcher.withdraw_message(record)

        async def try_compare_send(send_id: int, text: str) -> None:
            with suppress(Refusal):  # it is then refused at delivery, as not compared
                await compare_send(send_id, text)

        async with trio.open_nursery() as nursery:
            for send_id, text in held_sends.items() if active_rulings else ():
                nursery.start_soon(try_compare_send, send_id, text)
        return refused_ids

    async def _compare_with_rulings(
        self, text: str, active_rulings: Sequence[Ruling], hooks: Sequence[TamaHook]
    ) -> None:
        try:
            comparison = await self._model_client.query_model(
                COMPARISON_PROMPT,
                build_comparison_data(text, active_rulings, hooks),
                check=lambda response: find_comparison_error(response, active_rulings),
            )
        except Refusal as refusal:
            raise Refusal(
                f"the text cannot be compared with the operator's rulings, so no key was pressed: {refusal}"
            ) from refusal
        if comparison.conflicts:
            raise RulingConflictError(
                next(ruling for ruling in active_rulings if ruling.id == comparison.ruling), comparison.reason
            )


def _get_newest_row(active_rulings: Sequence[Ruling]) -> int:
    return RULING_IDS.parse_id(active_rulings[-1].id) if active_rulings else 0
