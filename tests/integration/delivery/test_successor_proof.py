from tests.support.faulty_agent import read_agent_log, use_faulty_agent
from tests.support.polling import poll_until


def test_a_send_that_follows_a_clear_is_proved_there_after_a_crash(oko):
    use_faulty_agent(oko)
    agent = oko.start("a", "--text", "Hello", args=["--fault=pause=0.7"])
    oko.get_output("sessions", "keys", "a", *"/clear")
    oko.wait_for_screen("a", "/clear")
    oko.call("sessions.keys", id="a", keys=["enter"])  # the agent reads it only after the send is recorded

    with oko.spawn("sessions", "send", "a", "--submit", "--text", "Next") as sender:
        poll_until(lambda: any("Next" in data for data in read_agent_log(oko, agent, "read")))
        oko.kill()
        sender.communicate()
    oko.get_output("up")

    oko.wait_for_delivery("M2", "submitted")
    assert oko.get_delivery("M2")["target"] == oko.get_terminal("a")["session"] != agent["session"]
