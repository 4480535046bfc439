"""Installing and uninstalling the hooks, and their output under failures."""

from tests.support.ledger.hooks import freeze_service
from tests.support.ledger.ledgers import RULE_TEXT, Ledger, run_hook
from tests.support.service.timeouts import set_timeouts


def test_the_hook_uses_cached_rules_when_only_a_suspended_service_has_the_url(oko, cluster):
    Ledger(oko).create_rule("Never read the local ledger.")
    shared_ledger = Ledger(oko, cluster.create_database())
    oko.get_output("up")
    shared_ledger.create_rule()
    del oko.env["OKO_DATABASE_URL"]
    assert RULE_TEXT in run_hook(oko)

    set_timeouts(oko, hook_ping=1)
    with freeze_service(oko):
        text = run_hook(oko)
    assert (RULE_TEXT in text, "out of date" in text, "local ledger" in text) == (True, True, False)

    oko.get_output("down")
    oko.get_output("up")
    assert "Never read the local ledger." in run_hook(oko)
