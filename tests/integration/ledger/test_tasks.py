"""An order is open work until it is ended."""

OPEN_WORK_SIGN = "stopped with open work"


def list_stopped_sessions(ranking):
    return [
        agent["session"]
        for agent in ranking["agents"]
        if OPEN_WORK_SIGN in (sign["sign"] for sign in agent["signs"])
    ]


def test_an_order_is_open_work_with_no_service(oko, ledger):
    session = ledger.create_session("Build the parser.").session
    oko.get_output("sessions", "role", "set", session, "supervisor", "--by", "operator")
    oko.get_output("tasks", "kind", session, 1, "order", "--by", session)

    for state, expected_sessions in (("open", [session]), ("done", []), ("open", [session]), ("dropped", [])):
        oko.get_output("tasks", "state", session, 1, state)
        assert list_stopped_sessions(oko.get_json("sessions", "policy", "run")) == expected_sessions
        assert [message["state"] for message in ledger.get_task_map(session)] == [state]


def test_a_task_follows_its_terminal_through_clear_and_a_restart(oko, ledger, classifier_model):
    classifier_model.serve_model(oko)
    first_session = oko.start("lead", "--role", "supervisor", "--text", "Build the parser.")["session"]
    assert "Build the parser." in oko.wait_for_sign("lead", OPEN_WORK_SIGN)["evidence"]

    oko.get_output("sessions", "command", "lead", "/clear")
    second_session = oko.wait_until(
        lambda: (current_session := oko.get_terminal("lead")["session"]) != first_session and current_session
    )
    oko.send("lead", "Hello.")
    oko.get_output("down")
    oko.get_output("up")
    oko.wait_until(
        lambda: list_stopped_sessions(oko.call("sessions.attention")) == [second_session],
        "the task to follow",
    )

    oko.get_output("tasks", "state", first_session, 1, "done")
    assert list_stopped_sessions(oko.call("sessions.attention")) == []
