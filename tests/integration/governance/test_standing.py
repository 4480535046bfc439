"""Standing, from real git history and real compiler output.

gcc and mypy run in the test. `recorded/` has the output of rustc 1.95 and tsc 7.1, and its sources.
"""

import json
import sys

import pytest

from tests.support.paths import REPOSITORY_ROOT

RECORDED_DIRECTORY = REPOSITORY_ROOT / "tests/support/governance/recorded"
C_SOURCE = '#warning "error: not one"\nint one = nope;\nint two(void) { return "error: x" + missing; }\n'
PYTHON_SOURCE = 'import os\none: int = "a"\nos.nope()\nreveal_type(one)\n'
MYPY_COMMAND = f"{sys.executable} -m mypy --cache-dir ../cache"


COMPILER_CASES = {
    "gcc": (
        "my src/x.c",
        C_SOURCE,
        ["gcc -fsyntax-only 'my src/x.c'", "LANG=C gcc -fdiagnostics-color=always -c $PWD/my*/x.c"],
    ),
    "mypy": (
        "x.py",
        PYTHON_SOURCE,
        [f"{MYPY_COMMAND} x.py", f"{MYPY_COMMAND} --show-column-numbers --show-error-end x.py"],
    ),
    "mypy, wrapped": (
        f"{'long' * 20}/x.py",
        PYTHON_SOURCE,
        [
            f"{MYPY_COMMAND} --pretty long*/x.py",
            f"{MYPY_COMMAND} --hide-error-codes long*/x.py",
            f"MYPY_FORCE_COLOR=1 TERM=xterm MYPY_FORCE_TERMINAL_WIDTH=130 {MYPY_COMMAND} --pretty long*/x.py",
        ],
    ),
    "rustc": (
        "main.rs",
        (RECORDED_DIRECTORY / "main.rs").read_text(),
        [f"cat {RECORDED_DIRECTORY}/rustc{suffix}.txt" for suffix in ("", "-short", "-colour")],
    ),
    "tsc": (
        "app.ts",
        (RECORDED_DIRECTORY / "app.ts").read_text(),
        [f"cat {RECORDED_DIRECTORY}/tsc{suffix}.txt" for suffix in ("", "-pretty")],
    ),
}


@pytest.mark.parametrize("compiler", COMPILER_CASES)
def test_each_error_is_charged_once_across_output_formats(team, repo, compiler):
    file, source, (first_command, *other_commands) = COMPILER_CASES[compiler]
    team.run_shell("a", repo.prepare_commit(file, source))

    charge_report = repo.charge_errors(repo.run(first_command, check=False))

    assert sorted((charge["session"], charge["line"]) for charge in charge_report["charged"]) == [
        (team.a, 2),
        (team.a, 3),
    ]
    assert charge_report["errors"] == 2
    for command in other_commands:
        second_result = repo.charge_errors("\ufeff" + repo.run(command, check=False).replace("\n", "\r\n"))
        assert [error["cause"] for error in second_result["uncharged"]] == ["it was charged before"] * 2
    assert (team.get_standing("a"), team.get_standing("b")) == ((0, 0, 2), (0, 0, 0))


def test_a_file_name_with_a_nul_byte_is_uncharged(repo):
    (uncharged_error,) = repo.charge_errors(f"{'.' * 2000}\nx\0.c:1:1: error: no\n")["uncharged"]

    assert "is no path" in uncharged_error["cause"]


def test_an_error_is_charged_to_the_last_committer_of_its_line(oko, team, repo):
    team.run_shell("a", repo.prepare_commit("x.c", "int a = nope_a;\n"))
    repo.charge_errors(repo.run("gcc -fsyntax-only x.c", check=False))
    team.run_shell(
        "b", repo.prepare_commit("x.c", "int b = nope_b;\nint a = nope_a;\n", "It's b's", flags="-q")
    )
    repo.run(repo.prepare_commit("x.c", "int p = nope_p;\nint b = nope_b;\nint a = nope_a;\n", "By a person"))
    repo.run("echo 'int u = nope_u;' >> x.c; echo 'int n = nope_n;' > new.c")

    charge_report = repo.charge_errors(repo.run("gcc -fsyntax-only x.c new.c absent.c", check=False))

    assert [(charge["session"], charge["line"], charge["model"]) for charge in charge_report["charged"]] == [
        (team.b, 2, "other")
    ]
    causes = [error["cause"] for error in charge_report["uncharged"]]
    expected = (
        "no session's commit call",
        "charged before",
        "in no commit",
        "no such path",
        "no file and line",
    )
    assert all(fragment in cause for fragment, cause in zip(expected, causes, strict=True)), causes


def test_commit_attribution_survives_a_rebase_and_ignores_quoted_commits(oko, team, repo):
    repo.run("git checkout -q -b work")
    team.run_shell("a", repo.prepare_commit("x", "one\n"))
    repo.run(f"git checkout -q main && {repo.prepare_commit('y', 'two', 'Write x')} > said")
    manual_commit = repo.head
    team.run_shell("b", "cat said; git log --oneline")
    repo.run("git checkout -q work && git rebase -q main")

    rebased_defect = oko.get_json("defects", "record", "--title", "One", "--found-in", f"{repo.path}@work")
    quoted_defect = oko.get_json("defects", "record", "--title", "Two", "--found-in", manual_commit[:9])

    assert [(entry["session"], entry["commit"]) for entry in rebased_defect["marks"]] == [(team.a, repo.head)]
    assert (quoted_defect["marks"], quoted_defect["notes"][0]["text"][:23]) == ([], "no charge: no session's")


def test_a_rebase_charges_neither_a_commit_nor_its_errors_again(oko, team, repo):
    repo.run(repo.prepare_commit("x.c", "\n" * 9, "Blank") + " && git checkout -q -b work")
    team.run_shell("a", repo.prepare_commit("x.c", "\n" * 9 + "#error no\n" * 2))

    def charge_commit_and_errors():
        team.record_defect(foundIn="HEAD", cwd=str(repo.path))
        return repo.charge_errors(repo.run("gcc -fsyntax-only x.c", check=False))

    charge_commit_and_errors()
    repo.run(
        "git checkout -q main && (echo 'int top;'; git show HEAD:x.c) >x.c"
        " && git commit -qam Top && git rebase main work"
    )
    second_result = charge_commit_and_errors()

    assert [error["cause"] for error in second_result["uncharged"]] == ["it was charged before"] * 2
    assert team.get_standing("a") == (0, 1, 2)


def test_an_error_in_a_make_subdirectory_is_not_charged_to_a_file_of_the_same_name(oko, team, repo):
    team.run_shell("a", repo.prepare_commit("x.c", "int fine;\n"))
    team.run_shell("b", repo.prepare_commit("sub/x.c", "int x = nope;\n"))
    repo.run("git config --global blame.ignoreRevsFile .git-blame-ignore-revs")  # a missing file

    repo.charge_errors(repo.run("make -C sub x.o", check=False))

    assert (team.get_standing("a"), team.get_standing("b")) == ((0, 0, 0), (0, 0, 1))


def test_a_shallow_clone_charges_no_older_line_to_its_only_commit(oko, team, repo):
    repo.run(repo.prepare_commit("x.c", "int x = nope;\n"))
    team.run_shell("a", repo.prepare_commit("y", "harmless"))
    repo.run(f"git clone -q --depth 1 file://{repo.path} ../clone")
    output = repo.run("gcc -fsyntax-only x.c", check=False)

    (error,) = oko.get_json("scorecard", "charge", "--repo", "../clone", "--errors", "-", input=output)[
        "uncharged"
    ]

    assert "git fetch --unshallow" in error["cause"]


def test_a_defect_stores_full_commit_hashes_even_when_no_session_is_scored(oko, repo):
    oko.get_output("defects", "record", "--title", "One", "--found-in", ".@HEAD")

    defect = oko.get_json("defects", "repaired", "D1", "--revision", "main")

    assert defect["foundIn"] == defect["revision"] == f"{repo.path}@{repo.head}"


def test_a_commit_is_charged_once_while_any_defect_references_it(oko, team, repo):
    team.run_shell("a", repo.prepare_commit("x", "one\n"))
    first_defect, second_defect = (team.record_defect(foundIn=".@HEAD", cwd=str(repo.path)) for _ in range(2))
    assert team.get_standing("a") == (0, 1, 0)

    oko.get_output("defects", "withdraw", first_defect)
    assert team.get_standing("a") == (0, 1, 0)
    oko.get_output("defects", "withdraw", second_defect)
    assert team.get_standing("a") == (0, 0, 0)
    oko.get_output("defects", "reopen", first_defect)
    oko.get_output("defects", "close", first_defect)

    row = oko.send("a", "Next.", "--defect", "new")
    assert [row["standingTone"][key] for key in ("standing", "level", "chargedCommits")] == [-1, "careful", 1]
    assert oko.read_demo_texts(team.a)[-1] == (
        "Your standing is -1 (credited points 0, charged commits 1, compiler errors 0). "
        "Please read each change over before you commit it.\n\nNext."
    )


def test_a_repair_credits_its_owner_for_its_own_commit_until_it_is_reopened(oko, team, repo):
    team.run_shell("b", repo.prepare_commit("y", "b's"))
    defect = team.send_text("a", "Yours.", assign=True)["defect"]
    repair_arguments = ("defects", "repaired", defect, "--revision")

    assert "is unreadable, so nothing changed" in oko.run_expecting_error(*repair_arguments, "nowhere@HEAD")
    assert "has no commit abc1234" in oko.run_expecting_error(*repair_arguments, ".@abc1234")
    assert "no commit call of its owner" in oko.get_output(*repair_arguments, ".@HEAD")
    assert (team.get_standing("a"), team.get_standing("b")) == ((0, 0, 0), (0, 0, 0))

    team.run_shell("a", f"{repo.prepare_commit('x', 'fixed')} && oko {' '.join(repair_arguments)} .@HEAD")
    oko.get_output(*repair_arguments, ".@HEAD")
    oko.get_output("defects", "close", defect)
    repo.run("rm -rf .git")
    assert team.send_text("a", "Next.")["standingTone"]["creditedPoints"] == 1

    oko.get_output("defects", "reopen", defect)
    assert team.get_standing("a") == (0, 0, 0)


def test_an_executor_can_claim_its_repair_in_the_call_that_commits_it(team, repo):
    defect = team.send_text("a", "Yours.", assign=True)["defect"]

    team.run_shell(
        "a", f"{repo.prepare_commit('x', 'fixed')} && oko defects repaired {defect} --revision HEAD", defect
    )

    assert team.get_standing("a") == (1, 0, 0)


def test_an_ambiguous_charge_blocks_both_candidates_until_resolved(oko, team, repo):
    team.start_agent("c", supervisor="lead")
    (entry,) = repo.create_contested_error(team)["unresolved"]
    team.record_defect(foundIn="HEAD", cwd=str(repo.path))

    assert entry["candidates"] == {team.a: "demo", team.b: "other"}
    for name in "ab":
        assert "`oko scorecard resolve C1" in oko.run_expecting_error(
            "sessions", "send", name, "--defect", "new", "--text", "Go"
        )
    assert team.send_text("c", "Go.")["delivery"] == "submitted"
    assert "sends are refused" in oko.get_output("scorecard", "standing")
    assert "can go to" in oko.run_expecting_error("scorecard", "resolve", "C1", "--session", "c")

    resolved_entries = oko.get_json("scorecard", "resolve", "C1", "--session", "a")["resolved"]

    assert [entry["id"] for entry in resolved_entries] == ["C1", "C2"]
    team.record_defect(foundIn="HEAD", cwd=str(repo.path))
    assert [team.send_text(name, "Go.")["standingTone"]["standing"] for name in "ab"] == [-2, 0]


def test_standings_are_summed_per_model_and_each_target_receives_its_own_opening(oko, team, repo):
    team.start_agent("c", supervisor="lead")
    for name in "ac":
        team.run_shell(name, repo.prepare_commit(f"{name}.c", "int x = nope;\n"))
    repo.charge_errors(repo.run("gcc -fsyntax-only a.c c.c", check=False))
    team.run_shell("b", "true")
    levels = [{"level": "neutral"}, {"level": "low", "atLeast": None, "opening": "/At {standing}: {level}."}]
    oko.write("declarations/standing.json", {"levels": levels})

    scorecard = oko.get_json("scorecard", "standing")
    oko.get_output(
        "sessions", "send", "--executors-of", "lead", "--defect", "new", "--submit", "--text", "Go {x}"
    )

    assert {row["model"]: row["standing"] for row in scorecard["models"]} == {"demo": -2, "other": 0}
    assert [row["name"] for row in oko.get_json("scorecard", "standing", "--model", "DEMO")["sessions"]] == [
        "a",
        "c",
    ]
    assert "it has demo, other" in oko.run_expecting_error("scorecard", "standing", "--model", "gpt")
    assert oko.read_demo_texts(team.a)[-1] == "Message:\n/At -1: low.\n\nGo {x}"
    assert oko.read_demo_texts(team.b)[-1].startswith("Your standing is 0 ")


@pytest.mark.parametrize(
    ("levels", "cause"),
    [
        ([], "null only in the last"),
        (["neutral", "good", "watched"], "in descending order of atLeast"),
        ([{"level": "watched", "opening": "{mood}"}], "unknown placeholder 'mood'"),
        ([{"level": "watched", "opening": " "}], "has no opening"),
    ],
)
def test_an_invalid_standing_declaration_is_reported(oko, levels, cause):
    oko.write("declarations/standing.json", json.dumps({"levels": levels}))

    assert cause in oko.run_expecting_error("scorecard", "standing")


def test_an_invalid_repository_or_error_file_is_reported(oko):
    assert "not a git repository" in oko.run_expecting_error(
        "scorecard", "charge", "--repo", ".", "--errors", "/dev/null"
    )
    assert "log cannot be read" in oko.run_expecting_error(
        "scorecard", "charge", "--repo", ".", "--errors", "log"
    )


def test_a_squash_charges_each_line_once_to_the_session_that_wrote_it(oko, team, repo):
    repo.run("git checkout -q -b work")
    team.run_shell("a", repo.prepare_commit("x.c", "int a = nope_a;\nint a2;\nint a3;\n"))
    repo.charge_errors(repo.run("gcc -fsyntax-only x.c", check=False))
    repo.run("echo 'int b = nope_b;' >> x.c")
    team.run_shell("b", "git commit -qam 'Add b'")
    repo.run("echo 'int p = nope_p;' >> x.c && git commit -qam 'By a person'")
    repo.run("git checkout -q main && git merge --squash work && git commit -m All && git branch -D work")

    report = repo.charge_errors(repo.run("gcc -fsyntax-only x.c", check=False))
    team.record_defect(foundIn="HEAD", cwd=str(repo.path))

    assert [(charge["session"], charge["line"]) for charge in report["charged"]] == [(team.b, 4)]
    assert [error["cause"][:21] for error in report["uncharged"]] == [
        "it was charged before",
        "no session's commit c",
    ]
    assert (team.get_standing("a"), team.get_standing("b")) == ((0, 1, 1), (0, 0, 1))


def test_a_rebase_conflict_charges_only_the_resolved_line_to_the_session_that_resolved_it(team, repo):
    repo.run(repo.prepare_commit("my x.c", "int base;\n") + " && git checkout -q -b work")
    team.run_shell("a", repo.prepare_commit("my x.c", "int a = nope_a;\nint a2;\nint a3;\n"))
    repo.run("git checkout -q main && echo 'int other;' > 'my x.c' && git commit -qam Other")
    repo.run("git rebase main work", check=False)
    (repo.path / "my x.c").write_text("int a = nope_a;\nint a2;\nint b = nope_b;\n")
    team.run_shell("b", "git add -u && GIT_EDITOR=true git rebase --continue")

    report = repo.charge_errors(repo.run("gcc -fsyntax-only 'my x.c'", check=False))

    assert [(charge["session"], charge["line"]) for charge in report["charged"]] == [(team.a, 1), (team.b, 3)]
