"""Records which signs `sessions.wait` has returned to each caller."""

from collections import defaultdict
from collections.abc import Collection
from itertools import count

import trio

from oko.actors.runtime import Actor, ConditionSignal
from oko.actors.state.fleet import FleetState
from oko.core.attention.notices import hash_key
from oko.core.attention.ranking import SignKey
from oko.io.storage.attention_files import load_sign_receipts, save_sign_receipts
from oko.io.system.home import Home

type Receipt = tuple[str, str]  # a caller, and the hash of a sign's key

_STARTUP_GRACE_SECONDS = 5.0  # after the first ranking, a sign may be missing only because it is not yet read
_SAVE_DELAY_SECONDS = 0.5  # a receipt that is saved before its reply is sent would lose the sign in a crash


class ReceiptTable:
    """Each appearance of a sign has a serial number, so one that clears and returns has no receipt."""

    def __init__(self, stored_receipts: Collection[Receipt]) -> None:
        self.change_signal = ConditionSignal()
        self.serials: dict[SignKey, int] = {}
        self._serial_counter = count()
        self._returned_receipts: defaultdict[str, set[int]] = defaultdict(set)
        # By hash: the serial numbers of the previous run's signs that have not reappeared yet.
        self._inherited_serials = {key_hash: next(self._serial_counter) for _, key_hash in stored_receipts}
        for caller, key_hash in stored_receipts:
            self._returned_receipts[caller].add(self._inherited_serials[key_hash])

    def update_signs(self, keys: Collection[SignKey]) -> None:
        self.serials = {
            key: self.serials[key]
            if key in self.serials
            else self._inherited_serials.pop(hash_key(key), next(self._serial_counter))
            for key in keys
        }
        current_serials = {*self.serials.values(), *self._inherited_serials.values()}
        for caller, returned_receipts in list(self._returned_receipts.items()):
            returned_receipts &= current_serials
            if not returned_receipts:
                del self._returned_receipts[caller]
        self.change_signal.notify_all()

    def get_returned_receipts(self, caller: str) -> frozenset[int]:
        return frozenset(self._returned_receipts.get(caller, ()))

    def add_receipts(self, caller: str, serials: set[int]) -> None:
        self._returned_receipts[caller] |= serials
        self.change_signal.notify_all()

    def remove_receipts(self, caller: str, serials: set[int]) -> None:
        self._returned_receipts[caller] -= serials
        self.change_signal.notify_all()

    def clear_inherited_serials(self) -> None:
        self._inherited_serials.clear()
        self.update_signs(self.serials)

    def export_receipts(self) -> set[Receipt]:
        if not self._returned_receipts:
            return set()
        key_hashes = {serial_number: key_hash for key_hash, serial_number in self._inherited_serials.items()}
        key_hashes |= {serial_number: hash_key(key) for key, serial_number in self.serials.items()}
        return {
            (caller, key_hashes[serial_number])
            for caller, serials in self._returned_receipts.items()
            for serial_number in serials
        }


class SignReceipts(Actor):
    def __init__(self, home: Home, fleet: FleetState) -> None:
        self._home = home
        self._ranking = fleet.ranking
        self._saved_receipts = load_sign_receipts(home)
        self._receipt_table = ReceiptTable(self._saved_receipts)

    async def start(self, nursery: trio.Nursery) -> None:
        await nursery.start(self._watch_ranking)
        nursery.start_soon(self._save_on_changes)

    def close(self) -> None:
        self._save_receipts(self._receipt_table.export_receipts())

    def get_table(self) -> ReceiptTable:
        return self._receipt_table

    async def _watch_ranking(self, task_status: trio.TaskStatus[None]) -> None:
        with self._ranking.subscribe(self._update_table):
            self._update_table("")
            task_status.started()
            await self._receipt_table.change_signal.wait_until(lambda: "" in self._ranking)
            await trio.sleep(_STARTUP_GRACE_SECONDS)
            self._receipt_table.clear_inherited_serials()
            await trio.sleep_forever()

    def _update_table(self, _: str) -> None:
        agents = ranking.agents if (ranking := self._ranking.get("")) else ()
        self._receipt_table.update_signs([key for agent in agents for key in agent.get_active_signs()])

    async def _save_on_changes(self) -> None:
        table = self._receipt_table
        while await table.change_signal.wait_until(lambda: table.export_receipts() != self._saved_receipts):
            receipts = table.export_receipts()
            await trio.sleep(_SAVE_DELAY_SECONDS)
            self._save_receipts(receipts & table.export_receipts())

    def _save_receipts(self, receipts: set[Receipt]) -> None:
        if receipts != self._saved_receipts:
            self._saved_receipts = receipts
            save_sign_receipts(self._home, receipts)
