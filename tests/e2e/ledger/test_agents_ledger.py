"""An agent reaches a shared ledger without inheriting its URL."""

from tests.support.agent_shell import create_fifo
from tests.support.ledger.ledgers import RULE_TEXT


def prepare_command(oko, command):
    """Has agent `a` run `command` when the returned function is called, which returns the output."""
    gate, output = create_fifo(oko), create_fifo(oko)
    oko.start("a")
    oko.send("a", f"run: cat {gate}; {{ {command}; }} >{output} 2>&1")

    def run_command():
        gate.write_text("")
        return output.read_text()

    return run_command


def test_an_agent_reads_the_shared_rules_with_and_without_a_service(oko, shared_database):
    shared_database.create_rule()
    oko.get_output("hooks", "install")
    read_rules = "oko tasks rules --all; oko hooks run </dev/null"
    run_command = prepare_command(oko, f"env; {read_rules}; echo SERVICE; oko up; {read_rules}")
    oko.get_output("down")

    output_without_service, output_with_service = run_command().split("\nSERVICE\n")

    assert shared_database.url not in output_without_service
    assert (output_without_service.count(RULE_TEXT), output_with_service.count(RULE_TEXT)) == (2, 2)
    assert oko.call("service.status")["sharedDatabase"]
    assert not (oko.state / "ledger.db").exists()


def test_an_agent_uses_no_other_ledger_when_the_keeper_cannot_supply_the_url(oko, shared_database):
    run_command = prepare_command(oko, "oko tasks rules --all")
    oko.get_output("down")
    (oko.state / "settings.sock").unlink(missing_ok=True)

    assert "which agents do not inherit" in run_command()
