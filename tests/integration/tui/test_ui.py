"""`oko` in a real PTY, with demo agents."""

import re
import subprocess
import sys

from tests.support.tui.pty_ui import DETACH_KEY, PtyUi


def test_answer_reply_and_attach_work_across_a_service_restart(oko):
    command = ["bash", "--norc", "-mc", "oko; exit $?"]  # only with job control can Ctrl+Z stop a process
    with PtyUi(command, oko.env | {"TERM": "xterm-256color"}, oko.project) as ui:
        ui.wait_until_displayed("No agent is running")  # it started the service
        session = oko.start("a")["session"]
        oko.send("a", "ask: touch allowed\nquestion: Colour? | Red | Blue\nplan: First measure.")

        ui.answer_request("touch allowed", "a allow", b"a")
        ui.answer_request("2 Blue", "1-9 choose", b"2")
        ui.answer_request("First measure.", "a approve", b"DSkip it, and quit.\r")
        ui.wait_until_displayed("Denied a.")
        ui.wait_until(lambda: "Skip it, and quit." in oko.read_demo_texts(session))
        assert (oko.project / "allowed").exists()
        assert b"\x1b]2;(1) Oko\x1b\\" in ui.output
        assert b"\x07" in ui.output

        oko.kill()
        ui.wait_until_displayed("Stale: reconnecting")
        oko.get_output("up")
        ui.wait_until_all_displayed("1 idle", "r reply")
        ui.write(b"rsay: Replied.\r")
        ui.wait_until_all_displayed("submitted", "Finished", "Replied.")

        ui.attach_selected("Replied.")
        ui.wait_until(lambda: b"a: ctrl+\\ returns" in ui.output)
        ui.write(b"say: Typed.\r")
        ui.wait_until(lambda: "say: Typed." in oko.read_demo_texts(session))
        ui.wait_until(lambda: ui.screen.title == "Oko")  # attaching has read the item
        ui.output = b""
        oko.start("b", "--text", "ask: true")
        ui.wait_until(lambda: b"\x07" in ui.output and ui.screen.title == "(1) Oko")
        oko.call("sessions.end", id="b")
        ui.wait_until(lambda: ui.screen.title == "Oko")
        ui.write(DETACH_KEY)
        ui.wait_until_displayed("? keys")

        ui.attach_selected("Replied.")
        ui.write(b"\x1a")  # Ctrl+Z also returns to the list
        ui.wait_until_displayed("? keys")

        ui.write(b"rNever sent\x03q")
        assert ui.wait_for_exit() == 0
        assert "Not sent: Never sent" in ui.screen.get_text()


def test_rebound_keys_and_the_mouse_work_at_80_by_24_without_colour(oko):
    oko.write("config.toml", '[keys]\nalow = ["y"]\n')
    with PtyUi.run_oko(oko, "ui") as ui:
        assert ui.wait_for_exit() == 1
        assert "'alow' is not one of" in ui.screen.get_text().replace("\n", "")

    oko.write("config.toml", '[keys]\nallow = ["y"]\n')
    oko.start("a", "--text", "ask: touch allowed")
    oko.env["NO_COLOR"] = "1"
    with PtyUi.run_oko(oko, "ui", size=(80, 24)) as ui:
        ui.answer_request("touch allowed", "y allow", b"\x1b[<0;4;24M\x1b[<0;4;24m")
        ui.wait_until((oko.project / "allowed").exists)

        assert not re.search(rb"\x1b\[([\d;]*;)?([349][0-8]|10[0-7])[;m]", ui.output)


def test_the_ui_loads_neither_trio_nor_the_service():
    script = "import sys, oko.tui.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"trio", "attrs", "oko.service", "oko.tui.views.overlays"} & set(modules)
