"""The ledger queries of `oko doctor`."""

from oko.core.ledger.reports import LedgerStatus
from oko.io.ledger.database import Ledger, LedgerTransaction
from oko.io.ledger.readings import list_corrupt_titles


def read_ledger_status(ledger: Ledger) -> LedgerStatus:
    if not ledger.exists():
        return LedgerStatus(str(ledger), shared=False, exists=False)
    ((sessions,),) = ledger.read(LedgerTransaction.fetch_rows, "SELECT count(*) FROM oko_sessions")
    query = "SELECT session FROM oko_sessions WHERE session_key IN (SELECT session_key FROM oko_mismatches)"
    unreconciled_sessions = [session for (session,) in ledger.read(LedgerTransaction.fetch_rows, query)]
    uncopied_count = _count_uncopied_rules(ledger)
    return LedgerStatus(
        str(ledger),
        bool(ledger.address),
        True,
        sessions,
        unreconciled_sessions,
        uncopied_count,
        ledger.read(list_corrupt_titles),
    )


def _count_uncopied_rules(ledger: Ledger) -> int:
    if not (ledger.address and (local_ledger := Ledger(ledger.home, None)).exists()):
        return 0
    query = "SELECT session_key, number FROM oko_readings WHERE kind = 'rule' AND state = 'standing'"
    rows = local_ledger.read(LedgerTransaction.fetch_rows, query)
    rules = [{"key": key, "number": number} for key, number in rows]
    query = "SELECT 1 FROM oko_readings WHERE session_key = :key AND number = :number"
    return ledger.read(LedgerTransaction.fetch_batch, query, rules).count([])
