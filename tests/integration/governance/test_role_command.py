"""`sessions role`: every verb, refusal and file, with a service and without one."""

import fcntl
import json
import stat
import time

import pytest

SUPERVISOR_SESSION, SESSION_A, SESSION_B = "11111111-lead", "22222222-one", "22222222-two"


@pytest.fixture(params=["alone", "served"])
def run_role_command(request, oko):
    """Writes three external sessions, and returns a function that runs `oko sessions role ARGUMENTS`."""
    directory = oko.home / ".claude/projects/-project"
    directory.mkdir(parents=True)
    for session in (SUPERVISOR_SESSION, SESSION_A, SESSION_B):
        record = {"type": "user", "timestamp": "2026-01-01T08:00:00Z", "message": {"content": "Hello."}}
        (directory / f"{session}.jsonl").write_text(json.dumps(record | {"sessionId": session}) + "\n")
    if request.param == "served":
        oko.get_output("up")

    def run_role_command(arguments, code=0):
        arguments = ("sessions", "role", *arguments.split())
        return oko.run_expecting_error(*arguments, code=code) if code else oko.get_json(*arguments)

    return run_role_command


def test_roles_are_set_shown_listed_and_cleared(oko, run_role_command):
    assert run_role_command(f"show {SESSION_A}")["role"] is None
    run_role_command(f"set {SUPERVISOR_SESSION} supervisor --by operator")

    recorded_role = run_role_command(f"set 22222222-o Executor --supervisor 1111 --by {SUPERVISOR_SESSION}")

    assert recorded_role == run_role_command(f"show {SESSION_A}")
    assert (
        recorded_role.items()
        >= {
            "session": SESSION_A,
            "role": "executor",
            "supervisor": SUPERVISOR_SESSION,
            "recordedBy": SUPERVISOR_SESSION,
        }.items()
    )
    assert [(record["session"], record["executors"]) for record in run_role_command("list")["roles"]] == [
        (SUPERVISOR_SESSION, [SESSION_A]),
        (SESSION_A, []),
    ]
    assert f"{SESSION_A}: executor under {SUPERVISOR_SESSION}" in oko.get_output("sessions", "role", "list")
    assert run_role_command(f"clear {SESSION_A}") == {"session": SESSION_A, "cleared": True}
    assert run_role_command(f"show {SUPERVISOR_SESSION}")["executors"] == []
    for name in ("session-roles.json", "session-roles.lock", "session-role-history.json"):
        assert stat.S_IMODE((oko.state / name).stat().st_mode) == 0o600
    assert stat.S_IMODE(oko.state.stat().st_mode) == 0o700


def test_each_replaced_or_cleared_role_records_a_timestamped_interval(oko, run_role_command):
    run_role_command(f"set {SUPERVISOR_SESSION} supervisor --by operator")
    first_role = run_role_command(f"set {SESSION_A} executor --supervisor {SUPERVISOR_SESSION} --by operator")
    second_role = run_role_command(f"set {SESSION_A} supervisor --by operator")
    run_role_command(f"clear {SESSION_A}")

    first_interval, second_interval = json.loads((oko.state / "session-role-history.json").read_text())[
        "intervals"
    ]
    assert (first_interval["role"], first_interval["supervisor"], second_interval["role"]) == (
        "executor",
        SUPERVISOR_SESSION,
        "supervisor",
    )
    assert (first_interval["recordedAt"], first_interval["closedAt"]) == (
        first_role["recordedAt"],
        second_role["recordedAt"],
    )
    assert second_interval["recordedAt"] == second_role["recordedAt"] < second_interval["closedAt"]


def test_invalid_arguments_are_usage_errors(run_role_command):
    for arguments, message in {
        "promote": " takes set, show, clear or list; got promote",
        f"set {SESSION_A}": " set requires <id> and a role: ",
        f"set {SESSION_A} supervisor extra --by operator": (
            " set acts on one <id> and one role; it was also given extra, which it would not read"
        ),
        f"set {SESSION_A} supervisor": " set requires --by <text>",
        f"set {SESSION_A} boss --by operator": " set: the role is supervisor or executor; got boss",
        f"set {SESSION_A} executor --by operator": (
            f" set {SESSION_A} executor requires --supervisor <id>, the supervisor the session works under"
        ),
        f"set {SESSION_A} supervisor --supervisor {SUPERVISOR_SESSION} --by operator": (
            f" set {SESSION_A} supervisor does not take --supervisor; a supervisor works under nobody"
        ),
        f"set {SESSION_A} executor --supervisor {SESSION_A} --by operator": (
            f" set: session {SESSION_A} cannot be its own supervisor"
        ),
        f"set {SESSION_A} supervisor --by bob": (
            " set: --by is operator or the id of a session on this machine; "
            "no transcript of session bob on this machine: "
        ),
        "show": " show requires <id>",
        "list --all": " list does not take --all; it takes ",
    }.items():
        assert run_role_command(arguments, code=2).startswith(f"oko sessions role{message}")


def test_commands_that_conflict_with_recorded_sessions_or_roles_are_refused(oko, run_role_command):
    assert run_role_command("show nobody", code=1) == (
        "no transcript of session nobody on this machine: no live transcript root holds a file named for it; "
        "`oko sessions agents --hours N` lists the sessions this machine holds\n"
    )
    assert f"could be any of {SESSION_A}, {SESSION_B}" in run_role_command("show 2222", code=1)
    assert run_role_command(
        f"set {SESSION_A} executor --supervisor {SUPERVISOR_SESSION} --by operator", code=1
    ) == (
        f"session {SUPERVISOR_SESSION} is not recorded as a supervisor (it has no role); "
        f"record it first with `oko sessions role set {SUPERVISOR_SESSION} supervisor --by <who>`\n"
    )
    assert run_role_command(f"clear {SESSION_A}", code=1) == (
        f"session {SESSION_A} has no role recorded in {oko.state}/session-roles.json; "
        "`oko sessions role list` shows every recorded role\n"
    )

    run_role_command(f"set {SUPERVISOR_SESSION} supervisor --by operator")
    run_role_command(f"set {SESSION_A} executor --supervisor {SUPERVISOR_SESSION} --by operator")
    assert f"(it is an executor under {SUPERVISOR_SESSION})" in run_role_command(
        f"set {SESSION_B} executor --supervisor {SESSION_A} --by operator", 1
    )
    run_role_command(f"set {SESSION_B} supervisor --by operator")
    for arguments, change in {
        f"set {SUPERVISOR_SESSION} executor --supervisor {SESSION_B} --by operator": "become an executor",
        f"clear {SUPERVISOR_SESSION}": "lose its role",
    }.items():
        refusal = run_role_command(arguments, code=1)
        assert refusal.startswith(
            f"session {SUPERVISOR_SESSION} supervises {SESSION_A}; "
            f"it cannot {change} while they work under it: "
        )
        assert "`oko sessions role set <id> executor --supervisor <id> --by <who>`" in refusal


@pytest.mark.parametrize("run_role_command", ["alone"], indirect=True)
def test_a_role_whose_transcript_was_deleted_can_only_be_listed_and_cleared(oko, run_role_command):
    run_role_command(f"set {SESSION_A} supervisor --by operator")
    (oko.home / f".claude/projects/-project/{SESSION_A}.jsonl").unlink()

    for arguments in (f"show {SESSION_A}", f"set {SESSION_A} supervisor --by operator"):
        assert run_role_command(arguments, code=1).startswith(
            f"no transcript of session {SESSION_A} on this machine"
        )
    assert [record["session"] for record in run_role_command("list")["roles"]] == [SESSION_A]
    assert run_role_command(f"clear {SESSION_A}")["cleared"]


@pytest.mark.timeouts(role_lock=0.5)
def test_a_held_lock_is_reported_with_its_path(oko, run_role_command):
    run_role_command(f"set {SUPERVISOR_SESSION} supervisor --by operator")
    with open(oko.state / "session-roles.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        refusal = run_role_command(f"clear {SUPERVISOR_SESSION}", code=1)

    assert refusal.startswith(f"another oko is writing the session roles: {lock.name} is locked (")
    assert run_role_command(f"show {SUPERVISOR_SESSION}")["role"] == "supervisor"


@pytest.mark.parametrize("corruption", ['{"version": 1, "roles": [{"sess', "", "[]", '{"version": 9}', None])
def test_a_corrupt_or_deleted_roles_file_is_refused_and_not_modified(oko, run_role_command, corruption):
    run_role_command(f"set {SUPERVISOR_SESSION} supervisor --by operator")
    path = oko.state / "session-roles.json"
    path.unlink() if corruption is None else path.write_text(corruption)

    for arguments in ("list", f"set {SESSION_A} supervisor --by operator"):
        assert run_role_command(arguments, code=1).startswith(f"the session roles in {path} cannot be read: ")
    assert (path.read_text() if path.exists() else None) == corruption


@pytest.mark.parametrize("run_role_command", ["alone"], indirect=True)
def test_a_manual_edit_that_violates_a_role_invariant_is_reported(oko, run_role_command):
    supervisor = {
        "session": SUPERVISOR_SESSION,
        "role": "supervisor",
        "supervisor": None,
        "recordedBy": "operator",
    }
    supervisor["recordedAt"] = "2026-01-01T08:00:00Z"
    for expected_error, overrides in {
        f"session {SUPERVISOR_SESSION} has two roles": {},
        f"executor {SESSION_A} works under nobody": {"session": SESSION_A, "role": "executor"},
        f"supervisor {SESSION_A} works under {SUPERVISOR_SESSION}": {
            "session": SESSION_A,
            "supervisor": SUPERVISOR_SESSION,
        },
        f"the recordedAt of session {SESSION_A} is no time": {
            "session": SESSION_A,
            "recordedAt": "yesterday",
        },
    }.items():
        oko.write("session-roles.json", {"version": 1, "roles": [supervisor, supervisor | overrides]})
        assert expected_error in run_role_command("list", code=1)


def test_a_corrupt_history_refuses_the_change_before_the_role_is_removed(oko, run_role_command):
    run_role_command(f"set {SUPERVISOR_SESSION} supervisor --by operator")
    history = oko.write("session-role-history.json", "not JSON")

    assert f"{history} cannot be read: it is not valid JSON" in run_role_command(
        f"clear {SUPERVISOR_SESSION}", code=1
    )
    assert run_role_command(f"show {SUPERVISOR_SESSION}")["role"] == "supervisor"


def test_a_roles_file_with_a_bom_and_crlf_loads_identically(oko, run_role_command):
    previous_role = run_role_command(f"set {SUPERVISOR_SESSION} supervisor --by operator")
    path = oko.state / "session-roles.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")

    assert run_role_command("list")["roles"] == [previous_role]


def test_concurrent_writers_lose_no_update(oko, run_role_command):
    arguments, started_at = ("supervisor", "--by", "operator"), time.monotonic()
    writers = {
        session_id: oko.spawn("sessions", "role", "set", session_id, *arguments)
        for session_id in (SUPERVISOR_SESSION, SESSION_A, SESSION_B)
    }

    refusals = {
        session: stderr for session, process in writers.items() if (stderr := process.communicate()[1])
    }

    for refusal in refusals.values():  # a writer is refused only after the 2 s lock timeout
        assert refusal.startswith("another oko is writing the session roles")
        assert time.monotonic() - started_at >= 2
    assert len(refusals) < len(writers)
    assert {
        record["session"] for record in run_role_command("list")["roles"]
    } == writers.keys() - refusals.keys()


def test_an_unset_home_is_refused(oko):
    assert oko.run_expecting_error("sessions", "role", "list", env={"HOME": ""}) == (
        "HOME is not set, so the session roles file $HOME/.oko/session-roles.json has no place\n"
    )
