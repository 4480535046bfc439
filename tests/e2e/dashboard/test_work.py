"""A task's whole path in the page, on real git."""

import os
import subprocess

from playwright.sync_api import expect

from tests.support.browser import Tab
from tests.support.dashboard.views import (
    INJECTED_MARKUP,
    PHONE_SIZE,
    activate_by_keyboard,
    check_view,
    focus_by_keyboard,
)
from tests.support.work import WorkRepository, format_commit_step

MARKUP_FILE_NAME = "<img src=x onerror=alert(1)> \u202egnp.txt"


def get_dialog_button(tab, name):
    return tab.get_by_role("dialog").last.get_by_role("button", name=name, exact=True)


def confirm_action(tab, name):
    tab.get_button(name, exact=True).click()
    get_dialog_button(tab, name).click()


def fill_task_form(tab, text, directory):
    tab.get_button("New task").click()
    tab.get_by_role("textbox", name="Task").fill(text)
    tab.get_by_label("Repository or directory").fill(str(directory))
    tab.get_by_role("checkbox", name="demo").check()


def test_a_task_is_started_checked_reviewed_and_merged(oko, project, tab):
    os.mkfifo(gate := oko.home / "gate")
    verify = rf"printf '\033[31m2 tests\033[0m ran\n'; grep -q good result || {{ cat {gate}; exit 1; }}"
    project.commit_files({".oko.toml": f"setup = 'true'\nverify = '''{verify}'''\n"})
    tab.open(oko, "/work")
    text = f"Fix the parser\n{format_commit_step('result', 'bad')}"
    fill_task_form(tab, text, project.path)
    tab.reload()
    tab.get_button("New task").click()
    expect(tab.get_by_role("textbox", name="Task")).to_have_value(text)
    check_view(tab)

    # Trust applies to the content that was shown, and to no other.
    get_dialog_button(tab, "Start task").click()
    expect(tab.get_by_role("dialog").last).to_contain_text(verify)
    project.commit_files({".oko.toml": f"setup = 'echo ready'\nverify = '''{verify}'''\n"})
    get_dialog_button(tab, "Trust until it changes").click()
    expect(tab.get_by_role("alert")).to_contain_text("has changed since it was shown")
    get_dialog_button(tab, "Cancel").click()
    expect(tab.get_by_role("alert")).to_contain_text("is not trusted, so nothing ran")
    tab.locator("dialog form").evaluate("form => { form.requestSubmit(); form.requestSubmit() }")
    expect(tab.get_by_role("dialog").last).to_contain_text("echo ready")
    get_dialog_button(tab, "Trust until it changes").click()
    expect(tab.get_by_role("heading", level=1)).to_contain_text("Fix the parser")
    (row,) = oko.call("work.list")["items"]
    worktree = project.get_worktree("parser")
    expect(tab.locator(".work-facts")).to_contain_text("1 ahead")
    oko.wait_until_idle("parser")

    tab.get_button("Run check").click()
    expect(tab.get_region("Output").locator(".ansi-red")).to_have_text("2 tests")
    expect(tab.locator(".work-summary")).to_contain_text("check running")
    gate.write_text("1 failed\n")
    expect(tab.get_by_role("alert")).to_contain_text("exited with status 1")
    expect(tab.get_region("Output")).to_contain_text("1 failed")
    files = {"result": "good\n", "README": "one\n2\nthree", MARKUP_FILE_NAME: f"{INJECTED_MARKUP}\n"}
    project.commit_files(files, cwd=worktree)
    expect(tab.locator(".work-summary")).to_contain_text("check stale")
    expect(tab.get_by_role("alert")).to_have_count(0)
    tab.get_button("Run check").click()
    expect(tab.locator(".work-outcome")).to_contain_text("the check passed")

    tab.reload()
    changes = tab.get_region("Changes")
    expect(changes.get_by_role("listitem")).to_have_text(
        ["<img src=x onerror=alert(1)> <U+202E>gnp.txt new +1", "README +2 −2", "result new +1"]
    )
    expect(changes).to_contain_text(INJECTED_MARKUP)
    expect(changes).to_contain_text("No newline at end of file")
    expect(tab.locator("main :is(img, b)")).to_have_count(0)
    tab.get_button("Comment on removed line 2 of README").click()
    tab.keyboard.type("Why a digit?")
    tab.keyboard.press("Escape")
    tab.keyboard.type("jjj")
    expect(tab.get_button("Comment on line 3 of README")).to_be_focused()
    tab.keyboard.press("Enter")
    tab.keyboard.type("Keep the newline.")
    check_view(tab)

    # The agent's next commit is neither shown nor merged until the reader asks for it.
    project.commit_files({"README": "zero\none\n2\nthree"}, cwd=worktree)
    base_commit = project.git("rev-parse", "main")
    confirm_action(tab, "Merge")
    expect(tab.get_by_role("alert")).to_contain_text("its diff has changed since it was shown")
    assert project.git("rev-parse", "main") == base_commit
    expect(changes).not_to_contain_text("zero")
    tab.get_button("Show newer diff").click()
    expect(changes).to_contain_text("zero")
    tab.get_by_role("list", name="Files").get_by_role("button", name="README").click()
    expect(tab.get_by_role("textbox", name="Comment on README:4")).to_have_value("Keep the newline.")

    tab.reload()
    activate_by_keyboard(tab, tab.get_button("Review (2)"))
    focus_by_keyboard(tab, tab.get_by_label("Summary"))
    tab.keyboard.type("Nearly there.")
    check_view(tab)
    tab.keyboard.press("Control+Enter")
    expect(tab.get_button("Review", exact=True)).to_be_visible()
    oko.wait_until(lambda: oko.read_demo_texts(row["owner"])[1:], "the review")
    oko.wait_until_idle("parser")
    assert oko.read_demo_texts(row["owner"])[1:] == [
        "Review of your changes:\n\nNearly there.\n\n"
        "README:2 (removed line)\n> two\nWhy a digit?\n\nREADME:4\n> three\nKeep the newline."
    ]

    activate_by_keyboard(tab, tab.get_button("Merge"))
    expect(tab.get_by_role("checkbox", name="Squash")).to_be_focused()
    tab.keyboard.press("Space")
    activate_by_keyboard(tab, get_dialog_button(tab, "Merge"))
    expect(tab.locator(".work-outcome")).to_contain_text("Removed the worktree parser")
    assert project.git("rev-parse", "main~") == base_commit
    assert (project.path / "README").read_text() == "zero\none\n2\nthree"


def test_unmerged_work_is_reviewed_by_touch_and_discarded_with_a_recovery_command(oko, project, browser):
    agent = project.start_committed_task("lexer", {"a.py": "".join(f"line {n}\n" for n in range(1, 2001))})
    project.write_files({"notes.txt": "untracked\n"}, agent["worktree"])
    tab = Tab(browser, has_touch=True).open(oko, "/work")
    expect(tab.get_by_role("listitem")).to_contain_text("uncommitted")
    expect(tab.get_by_role("listitem")).to_contain_text("1 ahead")
    check_view(tab)
    tab.set_viewport_size(PHONE_SIZE)
    tab.get_by_role("link", name="A task").tap()

    tab.get_by_role("list", name="Files").get_by_role("button", name="notes.txt").tap()
    expect(tab.get_button("notes.txt", expanded=True)).to_be_focused()
    tab.get_button("Comment on line 1 of notes.txt").tap()
    expect(tab.get_by_role("textbox", name="Comment on notes.txt:1")).to_be_focused()
    assert tab.locator(".diff-line").count() < 200
    tab.get_by_role("list", name="Files").get_by_role("button", name="a.py").tap()
    tab.get_button("a.py", expanded=True).tap()
    expect(tab.locator(".diff-line.added .diff-text")).to_have_text(["untracked"])

    tab.get_button("Pull request").tap()
    get_dialog_button(tab, "Push").tap()
    expect(tab.get_by_role("alert")).to_contain_text("uncommitted changes: notes.txt")
    confirm_action(tab, "Remove")
    expect(tab.get_by_role("alert")).to_contain_text("lexer was not removed")
    assert project.list_worktrees() == ["lexer"]
    tab.get_button("Remove").tap()
    tab.get_by_role("checkbox", name="Discard").tap()
    get_dialog_button(tab, "Discard and remove").tap()
    tab.get_by_role("link", name="All work").tap()
    expect(tab.locator(".work-outcome")).to_contain_text("Its work is saved")
    tab.reload()

    command = tab.locator(".work-outcome .command code").text_content()
    subprocess.run(["sh", "-c", command], cwd=oko.home, env=oko.env, check=True)
    assert project.list_worktrees() == []
    assert project.git("show", "oko/lexer-restored:notes.txt") == "untracked"
    assert tab.console_errors == []
    tab.profile.close()


def test_a_sign_merges_only_after_a_confirmation(oko, project, tab):
    for name in ("lexer", "parser"):
        project.start_committed_task(name, {"README": f"{name}\n"})
    assert not oko.call("work.done", id="lexer")["failed"]
    tab.open(oko, "/agents")

    activate_by_keyboard(tab, tab.get_button("Merge…"))
    expect(tab.get_by_role("dialog")).to_contain_text("oko merge lexer --resolve")
    assert (project.path / "README").read_text() != "lexer\n"
    get_dialog_button(tab, "Merge").click()

    expect(tab.locator("#toasts")).to_contain_text("Merged: lexer.")
    assert (project.path / "README").read_text() == "lexer\n"


def test_a_task_on_a_host_is_started_and_merged(oko, hosts, tab):
    project = WorkRepository(hosts.add_host("dev")).initialize_repository()
    tab.open(oko, "/work")
    tab.get_button("New task").click()
    tab.get_by_label("Machine").select_option("dev")
    get_dialog_button(tab, "Close").click()
    fill_task_form(tab, f"Fix the parser\n{format_commit_step('result', 'good')}", project.path)
    get_dialog_button(tab, "Start task").click()
    expect(tab.locator(".work-facts")).to_contain_text("1 ahead")
    tab.reload()

    expect(tab.get_by_role("link", name="parser@dev")).to_be_visible()
    expect(tab.locator(".diff-line.added .diff-text")).to_have_text("good")
    confirm_action(tab, "Merge")

    expect(tab.locator(".work-outcome")).to_contain_text("Merged parser@dev")
    assert (project.path / "result").read_text() == "good\n"
