"""Writes this version's home, with a record in every store: `python -m tests.support.stored_homes.write`.

Run it once for a release that changes a format. Never write an older version's archive again.
"""

import json
import shlex
import tarfile
import tempfile
from pathlib import Path

from oko import __version__
from tests.support.fake_chat_completions import FakeChatCompletions
from tests.support.governance.fleet import NO_CONFLICT_RESPONSE, GitRepository, Team
from tests.support.oko import Oko

EXPECTED_OUTPUTS_FILE = "answers.json"
# The output of these commands depends only on the stores, not on the current date.
QUERY_COMMANDS = (
    "sessions role list",
    "sessions deliveries",
    "sessions messages a",
    "sessions search Zażółć",
    "defects list",
    "defects show D1",
    "instructions list",
    "rulings list --all",
    "scorecard standing --session a",
    "blockers list --all",
    "tasks rules --all",
    "tasks map --session lead",
)


def populate_stores(oko, model_server):
    def run_commands(*commands):
        for command in commands:
            oko.get_output(*shlex.split(command))

    repo, team = GitRepository(oko), Team(oko)
    team.run_shell("a", repo.prepare_commit("x.c", "int x = nope;\n"))
    repo.charge_errors("x.c:1:9: error: 'nope' undeclared here (not in a function)\n")
    for text in ("Never force-push.", "Ship the parser.", "Use tabs."):
        oko.send("lead", text)
        run_commands("sessions wait lead --until idle")
    run_commands(
        "tasks kind lead 1 rule --sweep",
        "tasks kind lead 2 order --sweep",
        "tasks kind lead 3 rule --sweep",
        "tasks withdraw lead 3",
        "instructions settle I1 --as acted",
        "defects assign D1 --owner a",
        "defects note D1 --evidence 'x.c does not compile'",
        "defects repaired D1 --revision .@HEAD",
        "defects record --title 'The lexer is slow'",
        "blockers record --session b --item docs --waits-on D2",
        "rulings record --text 'Never SSH.' --subject no-ssh --by operator",
        "rulings supersede R1 --text 'Never SSH into production.'",
        f"model set --url {model_server.url} --model scripted --daily-unasked 0",
        "sessions send a --defect D2 --submit --text 'Zażółć 漢字'",
        "sessions wait a --until idle",
        "sessions role clear b",
        "sessions control on",
        "wait -- true",
    )
    oko.wait_for_sign("a", "stopped with open work")
    run_commands("sessions attention snooze a --for 1h")
    (oko.home / ".claude").mkdir()
    (oko.home / ".claude/settings.json").write_text('{"theme": "dark"}\n')
    run_commands("hooks install --harness claude", "down --all")
    oko.write("config.toml", "supervisorsAnswer = true\n")
    oko.write("declarations/attention.json", {"stalledCall": {"floor": 90}})


def filter_archive_member(member):
    if member.name.endswith(("/logs", ".log")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    archive = Path(__file__).with_name(f"{__version__}.tar.xz")
    with (
        tempfile.TemporaryDirectory(prefix="oko-") as directory,
        FakeChatCompletions() as model_server,
        Oko(Path(directory)) as oko,
    ):
        model_server.answer = lambda _: NO_CONFLICT_RESPONSE
        populate_stores(oko, model_server)
        outputs = {command: oko.get_json(*command.split()) for command in QUERY_COMMANDS}
        (oko.home / EXPECTED_OUTPUTS_FILE).write_text(json.dumps(outputs, indent=1))
        with tarfile.open(archive, "x:xz") as tar_file:
            tar_file.add(oko.home, "home", filter=filter_archive_member)


if __name__ == "__main__":
    main()
