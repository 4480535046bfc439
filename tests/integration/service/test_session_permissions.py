"""A request from an agent's descendant process has the identity and permissions of its session."""

from oko.api import OPERATIONS
from oko.api.operation import Access
from tests.support.service.session_permissions import run_agent_commands


def test_an_executor_may_send_to_its_supervisor_and_cannot_clear_its_own_role(oko):
    team = oko.start_team("mine", "peer")
    report, clear_role, send_to_peer = commands = [
        "sessions send lead --submit --text Done",
        "sessions role clear mine",
        "sessions send peer --defect new --submit --text Hello",
    ]

    results = run_agent_commands(
        oko, commands, lambda shell_command: oko.send("mine", f"Go.\nrun: {shell_command}", "--defect", "new")
    )

    assert [results[command_line][0] for command_line in (report, clear_role, send_to_peer)] == [0, 1, 1]
    (message,) = oko.get_json("sessions", "messages", "lead", "--kind", "user")["messages"]
    assert message["from"] == team["mine"]["session"]


def test_the_configuration_can_allow_supervisors_to_answer_their_executors_dialogs(oko):
    oko.write("config.toml", "supervisorsAnswer = true")
    oko.start_team("mine")
    oko.start("stranger", "--text", "ask: true")
    oko.send("mine", "Go.\nask: true", "--defect", "new")
    for name in ("mine", "stranger"):
        oko.wait_for_state(name, "dialog")
    commands = ["sessions answer mine allow", "sessions answer stranger allow"]

    results = run_agent_commands(
        oko, commands, lambda shell_command: oko.send("lead", f"run: {shell_command}")
    )

    assert [results[command_line][0] for command_line in commands] == [0, 1]


def test_each_method_with_driver_access_takes_an_agent_id():
    for method in OPERATIONS.values():
        if method.access in (Access.DRIVER, Access.ANSWERER):
            assert "id" in {field.name for field in method.request_type.__attrs_attrs__}, method.name
