"""An upgrade from 0.1.0 while its keeper holds running agents."""

import psutil

from tests.support.agent_shell import block_turn
from tests.support.dashboard.sign_in import can_bind_port, sign_in_locally
from tests.support.oko import OKO_PATH
from tests.support.release import install_release


def test_agents_roles_work_and_held_messages_survive_an_upgrade(oko):
    oko.program = install_release(oko.home.parent / "release")
    team = oko.start_team("executor")
    oko.send("lead", "Before the upgrade.")
    oko.send("executor", "Old work.", "--defect", "new")
    finish_turn = block_turn(oko, "lead")
    held_delivery = oko.send("lead", "Held across the upgrade.")
    assert held_delivery["delivery"] == "queued"
    old_status = oko.call("service.status")
    assert old_status["version"] == "0.1.0"
    keeper_process = psutil.Process(old_status["keeper"]["pid"])

    oko.program = OKO_PATH
    oko.get_output("down")
    oko.get_output("up")

    status = oko.call("service.status")
    assert status["version"] != "0.1.0"
    assert status["keeper"]["pid"] == keeper_process.pid
    assert {name: oko.get_terminal(name)["pid"] for name in team} == {
        name: team[name]["pid"] for name in team
    }
    assert "Before the upgrade." in oko.get_screen("lead")

    finish_turn()
    oko.wait_for_delivery(held_delivery["message"], "submitted")
    first_text, _, *subsequent_texts = oko.read_demo_texts(team["lead"]["session"])
    assert (first_text, subsequent_texts) == ("Before the upgrade.", ["Held across the upgrade."])

    arguments = ("--executors-of", "lead", "--defect", "D1", "--text", "New work.", "--submit")
    (row,) = oko.get_json("sessions", "send", *arguments)["sent"]
    oko.wait_for_delivery(row["message"], "submitted")
    old_text, new_text = oko.read_demo_texts(team["executor"]["session"])
    assert old_text.endswith("Old work.")
    assert new_text.endswith("New work.")

    # The release's keeper also takes an agent that the new service starts, and holds it over a restart.
    new_agent, browser = oko.start("newcomer"), sign_in_locally(oko)
    oko.kill()
    assert can_bind_port(browser.port)  # but it cannot hold a port
    assert oko.get_json("devices", "list")["devices"] == []
    oko.deliver_message("newcomer", "After a crash.")
    assert oko.read_demo_texts(new_agent["session"]) == ["After a crash."]
    assert oko.call("service.status")["keeper"]["pid"] == keeper_process.pid
