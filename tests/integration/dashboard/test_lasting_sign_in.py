"""A sign-in lasts for exactly as long as its port is never left open."""

import signal
import socket

import psutil
import pytest

from oko.io.system.agent_process import is_alive
from tests.support.dashboard.sign_in import (
    can_bind_port,
    configure_public_url,
    pair_device,
    parse_ticket,
    send_request,
    sign_in_locally,
)
from tests.support.oko import end
from tests.support.polling import poll_until
from tests.support.systemd import FakeSystemd


def get_keeper_pid(oko):
    return poll_until(lambda: oko.call("service.status")["keeper"]["pid"], "a keeper")


def assert_port_is_held(port):
    assert not can_bind_port(port)
    response = send_request(port)
    assert (response.status, "Oko is down" in response.text) == (503, True)


def test_with_no_agent_the_keeper_holds_only_the_ports_until_its_successor_or_down_all(oko):
    configure_public_url(oko)
    devices = sign_in_locally(oko), pair_device(oko)
    first_keeper_pid, old_token = get_keeper_pid(oko), parse_ticket(oko.call("service.status")["feed"])

    oko.get_output("down")

    for device in devices:
        assert_port_is_held(device.port)
    assert oko.get_json() == {"up": False, "agentsAreKept": False}

    assert parse_ticket(oko.get_json("up")["feed"]) != old_token

    assert [device.is_accepted() for device in devices] == [True, True]
    poll_until(lambda: not is_alive(first_keeper_pid), "the first keeper to exit")
    second_keeper_pid = get_keeper_pid(oko)

    oko.get_output("down", "--all")

    poll_until(lambda: not is_alive(second_keeper_pid), "the second keeper to exit")
    assert oko.get_json("devices", "list")["devices"] == []


def test_with_no_device_the_keeper_exits_with_the_service(oko):
    keeper_pid = oko.get_json("up")["keeper"]["pid"]

    oko.get_output("down")

    poll_until(lambda: not is_alive(keeper_pid), "the keeper to exit")


@pytest.mark.linux
def test_uninstalling_the_unit_with_no_agent_leaves_no_keeper(oko):
    FakeSystemd(oko)
    (unit_path := oko.home / ".config/systemd/user/oko.service").parent.mkdir(parents=True)
    unit_path.touch()
    sign_in_locally(oko)
    keeper_pid = get_keeper_pid(oko)

    oko.get_output("service", "uninstall")

    poll_until(lambda: not is_alive(keeper_pid), "the keeper to exit")


def test_a_sign_in_survives_the_kill_of_either_process_and_not_of_both(oko):
    configure_public_url(oko)
    oko.start("a")
    browser, phone, revoked_phone = sign_in_locally(oko), pair_device(oko), pair_device(oko)
    oko.get_output("devices", "revoke", revoked_phone.id)
    first_keeper_pid = get_keeper_pid(oko)

    oko.kill("keeper")
    poll_until(lambda: get_keeper_pid(oko) != first_keeper_pid, "another keeper")
    oko.start("b")  # whose spawn follows the ports in the keeper's queue
    oko.kill()
    assert_port_is_held(browser.port)
    status = oko.get_json("up")

    assert [device.is_accepted() for device in (browser, phone, revoked_phone)] == [True, True, False]

    psutil.Process(status["service"]["pid"]).send_signal(signal.SIGSTOP)  # so that it starts no keeper
    end(status["keeper"]["pid"])
    end(status["service"]["pid"])
    oko.get_output("up", "--port", browser.port)

    assert [device.is_accepted() for device in (browser, phone)] == [False, False]
    assert oko.get_json("devices", "list")["devices"] == []


def test_a_restored_backup_signs_no_revoked_device_in_again(oko):
    revoked_browser, _ = sign_in_locally(oko), sign_in_locally(oko)
    backup_content = (oko.state / "devices.json").read_text()
    oko.get_output("devices", "revoke", revoked_browser.id)
    oko.get_output("down")

    oko.write("devices.json", backup_content)

    assert oko.get_json("dashboard", "--no-open")["port"] == revoked_browser.port
    assert not revoked_browser.is_accepted()


def test_a_port_that_was_left_open_is_replaced_and_a_taken_public_port_is_reported(oko):
    public_port = configure_public_url(oko)
    browser, keeper_pid = sign_in_locally(oko), get_keeper_pid(oko)
    oko.get_output("down")
    end(keeper_pid)

    with socket.create_server(("127.0.0.1", browser.port)), socket.create_server(("127.0.0.1", public_port)):
        port = oko.get_json("dashboard", "--no-open")["port"]

        assert port != browser.port
        assert not browser.is_accepted(port)
        assert f"port {public_port} of 127.0.0.1 cannot be used" in oko.get_output("status")
        assert "set another publicPort" in oko.run_expecting_error("dashboard", "--pair")
    assert pair_device(oko).is_accepted()
