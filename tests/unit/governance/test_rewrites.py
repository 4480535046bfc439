"""Attribution of squashed and rebased commits."""

import subprocess

import pytest

from oko.core.governance.commits import Commit
from oko.core.governance.rewrites import ChangedLine, Origin, is_source, trace_lines
from oko.io.system.git import Repository

SQUASH_COMMIT = Commit("squash", 9, "", 9)


def build_patch(texts):
    return {ChangedLine("x.c", text) for text in texts}


@pytest.mark.parametrize(
    ("candidate_lines", "lines", "authored_at", "expected"),
    [
        ("abc", "abvwxyz", 1, True),
        ("abcdefgh", "abcz", 1, True),
        ("abcd", "axyz", 9, True),
        ("abcd", "axyz", 1, False),
        ("abcd", "a", 1, False),
        ("{};a", "{};z", 9, False),
    ],
)
def test_a_source_commit_must_share_significant_lines(candidate_lines, lines, authored_at, expected):
    candidate = Commit("candidate", authored_at, "", authored_at)

    assert is_source(candidate, build_patch(candidate_lines), SQUASH_COMMIT, build_patch(lines)) is expected


@pytest.mark.parametrize(
    ("lines", "expected_authors"), [("abcd", ["one"]), ("abdez", ["one", "two"]), ("adyz", []), ("{}", [])]
)
def test_a_squash_belongs_to_the_sessions_that_wrote_most_of_it(lines, expected_authors):
    sources = [
        (Origin(Commit(session, 1, "", 1), {session: None}), build_patch(texts))
        for session, texts in (("one", "abc"), ("two", "ade"))
    ]

    assert (
        list(trace_lines(Origin(SQUASH_COMMIT, {}), build_patch(lines), sources).origin.authors)
        == expected_authors
    )


def test_a_source_in_no_reflog_is_found_by_its_id_and_its_lines_match_blame(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / (file := "é [x].c")).write_text("++ one\r\n-- two\n")
    script = """git init -q -b main && git config user.name A && git config user.email a@example.org
        git commit -q --allow-empty -m Begin && git add . && git commit -qm Original
        git rev-parse --short @
        git commit -q --amend -m Squash && git reflog expire --expire=now --all"""
    original_id = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, text=True).strip()
    repo = Repository(str(tmp_path))
    squash = repo.resolve_commit("HEAD")

    assert repo.find_sources(squash, ["fffffff"]) == []
    (source,) = repo.find_sources(squash, ["fffffff", original_id])
    assert source.subject == "Original"
    assert repo.read_patch(source) == {
        ChangedLine(line.file, line.text) for line in repo.blame_file(file).values()
    }
