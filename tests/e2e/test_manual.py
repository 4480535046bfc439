"""Runs the commands of the README and the first-fleet page verbatim, on a fresh install."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import Tab, launch_chromium
from tests.support.model_server import Step
from tests.support.oko import OKO_PATH
from tests.support.paths import REPOSITORY_ROOT
from tests.support.pty_terminal import PtyTerminal
from tests.support.real_clis import HARNESS_NAMES, needs_real_clis
from tests.support.work import WorkRepository

WHEEL_DIRECTORY = Path(sys.prefix, "wheels")
DETACH_KEY = b"\x1c"

needs_wheels = pytest.mark.skipif(
    not WHEEL_DIRECTORY.exists(), reason="`make test` downloads what Oko depends on"
)


def parse_shell_blocks(page):
    """Returns the commands of each `sh` code block in `page`."""
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY_ROOT / page).read_text(), re.DOTALL)
    return [[line.split("  #")[0].strip() for line in block.splitlines()] for block in blocks]


def list_tracked_files():
    return subprocess.check_output(["git", "ls-files"], cwd=REPOSITORY_ROOT, text=True).splitlines()


def run_in_clone(directory, command):
    """Runs `command` in a temporary clone under `directory`, with no package index. Returns its stdout."""
    for name in list_tracked_files():
        (directory / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY_ROOT / name, directory / "clone" / name)
    env = {
        "HOME": str(directory),
        "PATH": f"{OKO_PATH.parent}:{Path(shutil.which('npm')).parent}:/usr/bin:/bin",
        "NPM_CONFIG_OFFLINE": "true",
        "NPM_CONFIG_CACHE": str(Path(sys.prefix, "npm-cache")),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(WHEEL_DIRECTORY),
        "UV_OFFLINE": "1",
        "UV_FIND_LINKS": str(WHEEL_DIRECTORY),
        "UV_PYTHON": sys.executable,
    }
    result = subprocess.run(
        command, shell=True, cwd=directory / "clone", env=env, input="", capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    shutil.rmtree(directory / "clone")
    return result.stdout


@pytest.fixture
def installed_oko(oko, clis, tmp_path):
    """Installs Oko with the README's command, with signed-in CLIs and a git repository."""
    run_in_clone(tmp_path, parse_shell_blocks("README.md")[0][-1])
    oko.program = tmp_path / ".local/bin/oko"
    oko.env["PATH"] = f"{oko.program.parent}:{clis.env['PATH']}"
    oko.write(
        "config.toml",
        "\n".join(
            f"harness.{harness}.command = {[harness, *clis.get_arguments(harness)]}"
            for harness in HARNESS_NAMES
        ),
    )
    WorkRepository(oko).initialize_repository()
    return oko


def run_in_terminals(oko, commands):
    """Returns each command's final screen text, keyed by the two arguments after the program name."""
    screens = {}
    for command in commands:
        with PtyTerminal(["sh", "-c", command], oko.env, oko.project, size=(200, 100)) as pty_terminal:
            if "attach" in command:
                pty_terminal.wait_until_displayed("The scripted answer")
                pty_terminal.write(DETACH_KEY)
            elif command == "oko":
                pty_terminal.wait_until_displayed("quit")
                pty_terminal.wait_until_displayed("flaky")
                pty_terminal.write(b"q")
            assert pty_terminal.wait_for_exit() == 0, f"{command}\n{pty_terminal.screen.get_text()}"
            screens.setdefault(" ".join(command.split()[1:3]), pty_terminal.screen.get_text())
    return screens


@needs_wheels
def test_the_readme_demo_runs_from_a_fresh_clone(tmp_path):
    demo_command, test_command, _ = parse_shell_blocks("README.md")[0]

    assert run_in_clone(tmp_path, demo_command).count('"delivery": "submitted"') == 4
    assert test_command in (REPOSITORY_ROOT / ".ci/run").read_text().splitlines()


@needs_wheels
def test_the_wheel_built_from_the_sdist_contains_only_the_package_and_the_bundle(tmp_path):
    run_in_clone(tmp_path, f"uv build --out-dir {tmp_path}")

    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packaged_files = {name for name in archive.namelist() if ".dist-info/" not in name}
    bundle_files = {name for name in packaged_files if name.startswith("oko/dashboard/")}
    assert packaged_files - bundle_files == {name for name in list_tracked_files() if name.startswith("oko/")}
    assert {"oko/dashboard/index.html", "oko/dashboard/licenses.md"} < bundle_files


@needs_wheels
@needs_real_clis
def test_the_readme_daily_loop_team_and_dashboard_commands_succeed(installed_oko, model, tmp_path):
    model.set_script("The release build fails", Step(say="The scripted answer."))
    model.set_script(
        "Fix the flaky test", Step(shell="echo fixed > test && git add test && git commit -m Fix")
    )
    model.set_script("What was the cause?", Step(say="A scripted race."))
    _, daily_commands, team_commands = parse_shell_blocks("README.md")

    screens = run_in_terminals(installed_oko, daily_commands + team_commands)

    assert "A scripted race." in screens["ask flaky"]
    assert "+fixed" in screens["diff flaky"]
    assert (installed_oko.project / "test").read_text() == "fixed\n"
    for delivery in installed_oko.get_json("sessions", "deliveries")["deliveries"]:
        installed_oko.wait_for_delivery(delivery["id"], "submitted")
    assert [
        len(installed_oko.clis.read_operator_texts(harness)) for harness in ("claude", "codex", "pi")
    ] == [2, 1, 1]
    with launch_chromium(tmp_path) as browser:
        tab = Tab(browser)
        tab.goto(re.search(r"http://\S+", screens["dashboard"])[0])
        tab.get_by_role("link", name="Agents").click()
        expect(tab.get_row("lexer")).to_be_visible()
        assert tab.console_errors == []


@needs_wheels
@needs_real_clis
def test_the_first_fleet_commands_succeed(installed_oko, model):
    model.set_script("The tests fail on main", Step(say="The scripted answer."))

    screens = run_in_terminals(
        installed_oko, [line for block in parse_shell_blocks("docs/first-fleet.md") for line in block]
    )

    assert len(re.findall("submitted|queued", screens["sessions send"])) == 2
    assert "The scripted answer." in screens["sessions messages"]
    assert "You are a supervisor" in screens["sessions handover"]
    assert not installed_oko.get_json()["up"]


def test_the_command_reference_matches_the_parser():
    program = "from write_commands import format_page; print(format_page(), end='')"
    page = subprocess.check_output(
        [sys.executable, "-Bc", program], cwd=REPOSITORY_ROOT / "docs", encoding="utf-8"
    )

    assert (REPOSITORY_ROOT / "docs/commands.md").read_text() == page, "run `make docs`"


def test_every_link_in_the_manual_resolves():
    def list_anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken_links = [
        f"{name}: {path}#{anchor}"
        for name in list_tracked_files()
        if name.endswith(".md")
        for path, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", (REPOSITORY_ROOT / name).read_text()
        )
        if not (target := (REPOSITORY_ROOT / name).parent / path if path else REPOSITORY_ROOT / name).exists()
        or (anchor and anchor not in list_anchors(target))
    ]

    assert broken_links == []
