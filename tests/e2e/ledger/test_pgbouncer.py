"""The shared ledger behind PgBouncer, which reuses its server connections across clients."""

import psycopg
import pytest

from tests.support.ledger.ledgers import RULE_TEXT, SPECIAL_CHARACTER_RULE, Ledger, run_hook
from tests.support.pgbouncer import PGBOUNCER, run_pgbouncer
from tests.support.polling import poll_until

pytestmark = pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")


@pytest.fixture
def pooled_ledger(oko, cluster):
    with run_pgbouncer(cluster) as port:
        yield Ledger(oko, cluster.create_database().replace(f":{cluster.port}/", f":{port}/"))


def test_commands_and_the_service_share_the_pool(oko, pooled_ledger):
    pooled_ledger.create_rule(SPECIAL_CHARACTER_RULE)
    pooled_ledger.create_rule()
    assert sorted(pooled_ledger.list_rule_texts()) == [RULE_TEXT, SPECIAL_CHARACTER_RULE]

    oko.start("lead", "--role", "supervisor", "--text", "Always test.")
    oko.get_output("tasks", "kind", "lead", 1, "rule")
    for _ in range(8):  # psycopg's default prepares a statement after 5 executions
        assert len(oko.call("tasks.rules", all=True)["rules"]) == 3
    assert "Always test." in run_hook(oko)
    poll_until(
        lambda: (
            [session["name"] for session in oko.call("fleet.agents")["sessions"] if session["name"]]
            == ["lead"]
        )
    )


def test_the_next_client_of_a_server_connection_inherits_no_state(oko, pooled_ledger):
    oko.get_output("tasks", "rules", "--all")

    with psycopg.connect(pooled_ledger.url) as other_client:
        state = other_client.execute(
            """SELECT current_setting('statement_timeout'),
                      current_setting('idle_in_transaction_session_timeout'),
                      (SELECT count(*) FROM pg_prepared_statements),
                      (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"""
        ).fetchone()

    assert state == ("0", "0", 0, 0)
