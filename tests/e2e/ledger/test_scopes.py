"""A rule reaches the sessions of its own repository, unless it is global."""

import json
import shutil
import subprocess

import pytest
import trio
from mcp import ClientSession, StdioServerParameters, stdio_client

from oko.io.ledger.schema import MIGRATIONS
from tests.support.ledger.ledgers import RULE_TEXT, Ledger, run_hook
from tests.support.oko import OKO_PATH

GLOBAL_RULE = "Everywhere, sign your commits."


def run_git(oko, directory, *arguments):
    options = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", *options, *arguments], cwd=directory, env=oko.env, check=True, capture_output=True)


def create_repository(oko, name, remote=None):
    (path := oko.home / name).mkdir()
    run_git(oko, path, "init")
    run_git(oko, path, "commit", "--allow-empty", "-m", f"Create {name} with remote {remote}")
    if remote:
        run_git(oko, path, "remote", "add", "origin", remote)
    return path


def is_rule_in_context(oko, directory, text=RULE_TEXT):
    context = run_hook(oko, cwd=str(directory))
    assert "could not read" not in context
    return text in context


@pytest.fixture
def acme_repository(oko):
    return create_repository(oko, "acme")


@pytest.fixture
def other_repository(oko):
    return create_repository(oko, "other")


def test_a_rule_remains_in_its_repository_and_its_worktrees(oko, ledger, acme_repository, other_repository):
    run_git(oko, acme_repository, "worktree", "add", worktree := oko.home / "worktree")
    ledger.create_rule(cwd=str(acme_repository))
    ledger.create_rule("Always outside.")

    for service in ("down", "up"):
        oko.get_output(service)
        directories = (acme_repository / "src", worktree, other_repository, oko.project)
        assert [is_rule_in_context(oko, directory) for directory in directories] == [True, True, False, False]
        assert is_rule_in_context(oko, other_repository, "Always outside.")
        assert [(rule["text"], rule["scope"]) for rule in ledger.list_rules()] == [
            (RULE_TEXT, "repository"),
            ("Always outside.", "global"),
        ]
    assert f"(repository {acme_repository})" in oko.get_output("tasks", "rules", "--all")


def test_no_command_in_the_hook_context_prints_a_rule_of_another_repository(
    oko, acme_repository, other_repository
):
    ledger = Ledger(oko)
    ledger.create_rule(cwd=str(acme_repository))
    ledger.create_rule("Always " + "test " * 2000, cwd=str(other_repository))
    unstored_transcript = ledger.create_session("Never name the merger.", cwd=str(acme_repository))
    ledger.record_unstored_rule(unstored_transcript.session, 1)
    unstored_transcript.path.unlink()

    context = run_hook(oko, cwd=str(other_repository))
    command = context.partition("read them all with `")[2].partition("`")[0].split()
    output = oko.get_output(*command[1:], cwd=other_repository)

    assert ("Always test" in output, RULE_TEXT in output, unstored_transcript.session in context) == (
        True,
        False,
        False,
    )


def test_the_mcp_tool_returns_the_rules_that_apply_in_its_directory(oko, acme_repository, other_repository):
    Ledger(oko).create_rule(cwd=str(acme_repository))
    Ledger(oko).create_rule("Always test.", cwd=str(other_repository))
    oko.get_output("up")

    async def call_tool():
        server = StdioServerParameters(command=str(OKO_PATH), args=["mcp"], env=oko.env, cwd=other_repository)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return json.loads((await session.call_tool("rules", {})).content[0].text)

    assert [rule["text"] for rule in trio.run(call_tool)["rules"]] == ["Always test."]


def test_the_model_chooses_the_scope_after_the_worktree_is_deleted(
    oko, classifier_model, acme_repository, other_repository
):
    run_git(oko, acme_repository, "worktree", "add", worktree := oko.home / "worktree")
    Ledger(oko).create_session(RULE_TEXT, GLOBAL_RULE, cwd=str(worktree))
    oko.get_output("tasks", "sweep", "--all")
    run_git(oko, acme_repository, "worktree", "remove", worktree)
    classifier_model.serve_model(oko)

    oko.get_output("tasks", "sweep", "--all")

    assert is_rule_in_context(oko, acme_repository)
    context = run_hook(oko, cwd=str(other_repository))
    assert (GLOBAL_RULE in context, RULE_TEXT in context, str(worktree) in context) == (True, False, False)


def test_a_rule_from_an_already_deleted_directory_is_not_global(oko, acme_repository):
    session = Ledger(oko).create_rule(cwd=str(oko.home / "deleted-worktree")).session
    assert not is_rule_in_context(oko, acme_repository)

    oko.get_output("tasks", "kind", session, 1, "rule", "--here", cwd=acme_repository)
    assert is_rule_in_context(oko, acme_repository)


def test_a_session_can_extend_a_scope_that_the_operator_did_not_choose(
    oko, acme_repository, other_repository
):
    session = Ledger(oko).create_rule(cwd=str(acme_repository)).session
    command = ("tasks", "kind", session, 1, "rule")

    assert "scope: global" in oko.get_output(*command, "--by", session, "--global")
    oko.get_output(*command)
    assert is_rule_in_context(oko, other_repository)
    assert "only the operator" in oko.run_expecting_error(
        *command, "--by", session, "--here", cwd=acme_repository
    )

    oko.get_output(*command, "--here", cwd=acme_repository)
    assert "only the operator" in oko.run_expecting_error(*command, "--by", session, "--global")
    assert not is_rule_in_context(oko, other_repository)
    assert "only one of" in oko.run_expecting_error(*command, "--global", "--here", code=2)
    assert "the kind rule" in oko.run_expecting_error(
        "tasks", "kind", session, 1, "order", "--global", code=2
    )


def test_a_submodule_belongs_to_its_superproject(oko, acme_repository, other_repository):
    library_repository = create_repository(oko, "library")
    for project in (acme_repository, other_repository):
        run_git(oko, project, "submodule", "add", library_repository, "modules/library")
        run_git(oko, project / "modules/library", "remote", "set-url", "origin", "git@example.com:library")
    Ledger(oko).create_rule(cwd=str(acme_repository / "modules/library"))

    directories = (
        acme_repository,
        acme_repository / "modules/library",
        other_repository / "modules/library",
        library_repository,
    )
    assert [is_rule_in_context(oko, directory) for directory in directories] == [True, True, False, False]


def test_withdrawing_a_rule_withdraws_its_duplicates_in_other_worktrees(
    oko, acme_repository, other_repository
):
    ledger = Ledger(oko)
    run_git(oko, acme_repository, "worktree", "add", worktree := oko.home / "worktree")
    first_transcript, *_ = (
        ledger.create_rule(cwd=str(directory)) for directory in (acme_repository, worktree, other_repository)
    )
    assert run_hook(oko, cwd=str(acme_repository)).count(RULE_TEXT) == 1

    oko.get_output("tasks", "withdraw", first_transcript.session, 1)

    assert [rule["cwd"] for rule in ledger.list_rules()] == [str(other_repository)]


def test_machines_identify_a_repository_by_remote_and_never_by_path(oko, cluster, acme_repository):
    app = create_repository(oko, "app", "https://user:t0ken@Example.com/acme/app.git")
    Ledger(oko).create_rule(cwd=str(app))
    Ledger(oko).create_rule("Always test.", cwd=str(acme_repository))
    shared_ledger = Ledger(oko, cluster.create_database())
    oko.get_output("tasks", "copy")
    assert is_rule_in_context(oko, acme_repository, "Always test.")

    with oko.create_peer("second") as second_oko:
        second_oko.env["OKO_TIMEOUTS"] = oko.env["OKO_TIMEOUTS"]
        Ledger(second_oko, shared_ledger.url)
        assert is_rule_in_context(
            second_oko, create_repository(second_oko, "clone", "git@example.com:acme/app")
        )
        assert not is_rule_in_context(second_oko, acme_repository, "Always test.")
    assert "t0ken" not in str(
        [shared_ledger.execute_sql(f"SELECT * FROM oko_{table}") for table in ("readings", "origins")]
    )

    shutil.rmtree(app)
    assert not is_rule_in_context(oko, create_repository(oko, "app", "ssh://git@example.com:22/rival/app"))


def test_a_rule_survives_any_change_of_remotes(oko):
    app = create_repository(oko, "app", "git@example.com:acme/app.git")
    Ledger(oko).create_rule(cwd=str(app))
    fork = create_repository(oko, "fork", "git@example.com:me/app.git")
    assert not is_rule_in_context(oko, fork)
    run_git(oko, fork, "remote", "add", "upstream", "https://example.com/acme/app")
    assert is_rule_in_context(oko, fork)

    run_git(oko, app, "remote", "set-url", "origin", "git@example.com:acme/renamed.git")
    assert is_rule_in_context(oko, app)
    duplicate_session = Ledger(oko).create_rule(cwd=str(app))
    oko.get_output("tasks", "withdraw", duplicate_session.session, 1)
    assert not is_rule_in_context(oko, app)


@pytest.mark.parametrize("is_shallow", [False, True])
def test_a_rule_follows_a_move_and_reaches_no_other_project_of_its_template(oko, acme_repository, is_shallow):
    run_git(oko, acme_repository, "commit", "--allow-empty", "-m", "Second")
    app, sibling_directory, renamed_directory, copied_directory = (
        oko.home / name for name in ("app", "sibling", "renamed", "copied")
    )
    for path in (app, sibling_directory):
        run_git(oko, oko.home, "clone", *["--depth=1"] * is_shallow, acme_repository.as_uri(), path)
    run_git(oko, app, "pack-refs", "--all")
    Ledger(oko).create_rule(cwd=str(app))

    shutil.copytree(app, copied_directory)
    assert not is_rule_in_context(oko, copied_directory)
    app.rename(renamed_directory)
    assert is_rule_in_context(oko, renamed_directory)
    shutil.rmtree(renamed_directory)  # with the copy, this is a move to another file system
    assert [
        is_rule_in_context(oko, directory)
        for directory in (copied_directory, sibling_directory, acme_repository)
    ] == [
        True,
        False,
        False,
    ]


def test_a_reused_path_retains_its_rules_only_for_a_related_repository(oko, acme_repository):
    run_git(oko, oko.home, "clone", acme_repository, app := oko.home / "app")
    Ledger(oko).create_rule(cwd=str(app))

    shutil.rmtree(app)
    assert not is_rule_in_context(oko, create_repository(oko, "app"))
    shutil.rmtree(app)
    run_git(oko, oko.home, "clone", acme_repository, app)
    assert is_rule_in_context(oko, app)


def test_cached_hook_rules_retain_their_scope_during_an_outage(
    oko, shared_database, cluster, acme_repository, other_repository
):
    shared_database.create_rule(cwd=str(acme_repository))
    assert not is_rule_in_context(oko, other_repository)
    cluster.stop()

    assert [
        RULE_TEXT in run_hook(oko, cwd=str(directory)) for directory in (acme_repository, other_repository)
    ] == [
        True,
        False,
    ]


def test_the_rules_of_format_2_remain_global_and_later_ones_do_not(
    oko, ledger, acme_repository, other_repository
):
    transcript = ledger.create_session(RULE_TEXT, "Always test.", cwd=str(acme_repository))
    session, messages = transcript.session, ledger.get_task_map(transcript.session)
    oko.state.mkdir(exist_ok=True)
    if ledger.url:  # `map` has created the tables
        ledger.execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    for statement in (
        *MIGRATIONS[0],
        *MIGRATIONS[1],
        "CREATE TABLE oko_format (version INTEGER PRIMARY KEY)",
    ):
        ledger.execute_sql(statement)
    ledger.execute_sql("INSERT INTO oko_format VALUES (1), (2)")
    for message in messages:
        values = (
            session,
            message["number"],
            session,
            message["at"],
            message["text"].encode(),
            str(acme_repository),
        )
        ledger.execute_sql("INSERT INTO oko_messages VALUES (?, ?, ?, ?, ?, ?)", *values)
    values = (session, session, messages[0]["at"], RULE_TEXT, messages[0]["at"])
    ledger.execute_sql(
        "INSERT INTO oko_readings VALUES (?, 1, ?, ?, ?, 'rule', 'model', ?, 'standing', NULL, NULL)", *values
    )

    oko.get_output("tasks", "kind", session, 2, "rule")

    context = run_hook(oko, cwd=str(other_repository))
    assert (f'in "{acme_repository}":\n{RULE_TEXT}' in context, "Always test." in context) == (True, False)
    assert ledger.execute_sql("SELECT max(version) FROM oko_format") == [(len(MIGRATIONS),)]
