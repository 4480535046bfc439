"""A task in the terminal UI, in a real PTY, with a demo agent."""

from tests.support.tui.pty_ui import PtyUi
from tests.support.work import format_commit_step


def test_a_task_is_started_reviewed_and_merged_at_80_by_24(oko, project):
    project.commit_files({".oko.toml": "setup = 'true'\nverify = 'echo 3 tests ran'\n"})
    oko.write("config.toml", 'defaultHarness = "demo"\n')
    text = f"Fix the parser\n{format_commit_step('parser.py', 'fixed')}\nrun: oko done"
    with PtyUi.run_oko(oko, "ui", size=(80, 24)) as ui:
        ui.wait_until_displayed("No agent is running")
        ui.write(b"ndemo")
        ui.wait_until(lambda: ui.screen.get_text().count("demo") > 1)
        ui.write(f"\r{text}\r".encode())
        ui.answer_request("echo 3 tests ran", "y trust", b"y")
        ui.wait_until_all_displayed("Finished", "passed", "+1 -0", "r reply", "c diff")
        oko.register_for_cleanup(oko.get_terminal("parser"))

        ui.write(b"c")
        ui.wait_until_displayed("+fixed")
        ui.write(b"L")
        ui.wait_until_displayed("verify succeeded")
        ui.write(b"w")
        ui.answer_request("Merge parser into main?", "y yes", b"y")
        ui.wait_until_displayed("parser is merged")

    assert (oko.project / "parser.py").read_text() == "fixed\n"
    assert project.list_worktrees() == []
