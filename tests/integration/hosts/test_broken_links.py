"""A send tells the truth while links are cut and stalled, and services are killed."""

import json
import signal
import termios

import psutil
import pytest

from tests.support.agent_shell import block_turn, create_fifo
from tests.support.polling import poll_until
from tests.support.pty_terminal import PtyTerminal
from tests.support.terminals.attach import DETACH_KEY, get_active_modes


def send_across_cut(oko, host, text, is_due):
    """Cuts the link once `is_due`, and returns the send's only row."""
    with oko.spawn("send", "a@dev", text, "--json") as process:
        poll_until(is_due)
        host.proxy.cut()
        (row,) = json.loads(process.stdout.read())["failed"]
    assert (row["delivery"], row["retry"]) == ("unknown", None)
    return row


def list_undelivered_items(oko):
    return [item for item in oko.call("inbox.list")["items"] if item["kind"] == "undelivered"]


def test_a_lost_reply_is_settled_after_both_services_were_killed(oko, hosts):
    dev = hosts.add_host("dev")
    session = dev.start("a")["session"]
    poll_until(lambda: "a@dev" in oko.get_output("sessions", "names"))

    dev.proxy.stall(requests=False)
    row = send_across_cut(oko, dev, "Once", lambda: dev.read_demo_texts(session))
    oko.kill()
    dev.kill()
    listing = oko.get_json("ls")
    assert [(agent["name"], agent["quiet"]) for agent in listing["sessions"]] == [("a@dev", True)]
    assert [error["source"] for error in listing["unread"]] == ["host dev"]
    assert oko.get_delivery(row["message"])["delivery"] == "unknown"
    assert "nothing was sent" in oko.send_expecting_failure("a@dev", "Refused")["cause"]
    dev.proxy.restore()

    oko.wait_for_delivery(row["message"], "submitted")
    assert dev.read_demo_texts(session) == ["Once"]
    oko.wait_until(lambda: not oko.get_json("ls")["sessions"][0]["quiet"], "the host's new rows")


def test_a_request_that_never_arrived_reaches_the_inbox_and_can_be_sent_again(oko, hosts):
    dev = hosts.add_host("dev")
    session = dev.start("a")["session"]
    oko.wait_until(lambda: oko.call("sessions.live")["sessions"])

    dev.proxy.stall()
    row = send_across_cut(oko, dev, "Lost", lambda: oko.call("sessions.deliveries")["deliveries"])
    dev.proxy.restore()

    oko.wait_for_delivery(row["message"], "refused")
    (item,) = oko.wait_until(lambda: list_undelivered_items(oko))
    assert (item["name"], item["host"]) == ("a@dev", "dev")
    oko.get_output(*item["command"].split()[1:])
    assert "already sent again as M2" in oko.run_expecting_error(*item["command"].split()[1:])
    assert dev.read_demo_texts(session) == ["Lost"]
    oko.wait_until(lambda: not list_undelivered_items(oko))


@pytest.mark.parametrize("has_arrived", [True, False])
def test_the_first_text_of_a_start_is_settled_after_the_local_service_was_killed(oko, hosts, has_arrived):
    dev = hosts.add_host("dev")
    arguments = ("--harness", "demo", "--name", "a@dev", "--cwd", "project", "--text", "First")

    dev.proxy.stall(requests=not has_arrived)
    with oko.spawn("sessions", "start", *arguments) as process:
        poll_until(lambda: (dev if has_arrived else oko).call("sessions.deliveries")["deliveries"])
        oko.kill()
        dev.proxy.cut()
        process.communicate()
    assert oko.get_json("sessions", "delivery", "M1")["record"]["delivery"] == "unknown"
    dev.proxy.restore()
    oko.get_output("up")

    oko.wait_for_delivery("M1", "submitted" if has_arrived else "refused")
    if has_arrived:
        session = dev.register_for_cleanup(dev.get_terminal("a"))["session"]
        assert (oko.get_delivery("M1")["target"], dev.read_demo_texts(session)) == (
            f"{session}@dev",
            ["First"],
        )
    else:
        (item,) = oko.wait_until(lambda: list_undelivered_items(oko))
        assert item["name"] == "a@dev"
        assert "First" in oko.get_output(*item["command"].split()[1:])


def test_the_later_outcome_of_a_queued_text_reaches_the_local_record(oko, hosts):
    dev = hosts.add_host("dev")
    session = dev.start("a")["session"]
    end_turn = block_turn(dev, "a")
    kept_id, cancelled_id = (oko.send("a@dev", text)["message"] for text in ("Kept", "Cancelled"))

    oko.get_output("sessions", "cancel", cancelled_id)
    end_turn()
    oko.wait_for_delivery(cancelled_id, "refused")
    oko.wait_for_delivery(kept_id, "submitted")
    assert dev.read_demo_texts(session)[1:] == ["Kept"]

    dev.wait_until_idle("a")
    block_turn(dev, "a")
    failed_id = oko.send("a@dev", "Failed")["message"]
    psutil.Process(dev.get_terminal("a")["pid"]).kill()
    oko.wait_for_delivery(failed_id, "refused")
    (item,) = oko.wait_until(lambda: list_undelivered_items(oko))
    assert item["command"] == f"oko sessions resume {session}@dev --text-of M5@dev"


def test_an_answer_survives_a_reconnect(oko, hosts):
    dev = hosts.add_host("dev")
    session, fifo = dev.start("a")["session"], create_fifo(dev)
    question = f"run: cat {fifo}\nsay: Answered."

    with oko.spawn("ask", "a@dev", question) as process:
        with fifo.open("w"):
            dev.proxy.cut()
            hosts.wait_for_link("dev", connected=False)
        dev.wait_until_idle("a")
        dev.proxy.restore()
        assert process.communicate() == ("Answered.\n", "")

    assert dev.read_demo_texts(session) == [question]


def test_an_attachment_reconnects_and_drops_the_input_of_the_gap(oko, hosts):
    dev = hosts.add_host("dev")
    session = dev.start("a")["session"]
    oko.wait_until(lambda: oko.call("sessions.live")["sessions"])

    with PtyTerminal.run_oko(oko, "attach", "a@dev") as terminal:
        terminal.wait_until_displayed("Oko's demo agent")
        dev.proxy.cut()
        terminal.wait_until_displayed("link lost: reconnecting")
        terminal.write(b"dropped\r")
        dev.get_output("rename", "a", "renamed")
        dev.proxy.restore()
        terminal.wait_until(lambda: b"reconnected; what you typed meanwhile was dropped" in terminal.output)
        terminal.write(b"kept\r")
        terminal.wait_until_displayed("you: kept")

        dev.proxy.cut()
        terminal.wait_until_displayed("link lost")
        terminal.write(DETACH_KEY)
        assert terminal.wait_for_exit() == 0
        assert get_active_modes(terminal) == set()
        assert termios.tcgetattr(terminal.slave) == terminal.first_settings
    assert poll_until(lambda: dev.read_demo_texts(session)) == ["kept"]


@pytest.mark.timeouts(host_ping=0.2, host_reply=3, host_query=0.2)
def test_a_hung_service_is_detected_and_delays_no_listing(oko, hosts):
    dev = hosts.add_host("dev")
    service = psutil.Process(dev.call("service.status")["service"]["pid"])

    service.send_signal(signal.SIGSTOP)
    try:
        assert oko.get_json("ls")["sessions"] == []
        assert [error["source"] for error in oko.get_json("usage")["unread"]] == ["host dev"]
        hosts.wait_for_link("dev", connected=False)
    finally:
        service.resume()

    hosts.wait_for_link("dev", connected=True)
    assert dev.proxy.connection_count == 1
