"""The untimed setups, teardowns and fixtures of the jobs. A setup may return parameters for its job."""

import json
import shutil
import time
from contextlib import contextmanager

from oko.io.terminal.report_log import create_report_log
from tests.support.dashboard.sign_in import configure_public_url, pair_device
from tests.support.fake_chat_completions import FakeChatCompletions
from tests.support.hosts.cluster import HostCluster
from tests.support.postgres import Cluster
from tests.support.push_server import run_push_server
from tests.support.work import Checkout


def generate_unique_name():
    return f"n{time.monotonic_ns()}"


def create_open_defect(oko):
    return {"id": oko.call_with_fallback("defects.record", title="The parser drops a line")["id"]}


def create_owned_defect(oko):
    return {"id": oko.call_with_fallback("defects.assign", **create_open_defect(oko), owner="e9")["id"]}


def create_closed_defect(oko):
    return {"id": oko.call_with_fallback("defects.close", **create_open_defect(oko))["id"]}


def create_awaited_defect(oko):
    return {"waits_on": create_open_defect(oko)["id"], "item": generate_unique_name()}


def create_blocker(oko):
    return {
        "id": oko.call_with_fallback(
            "blockers.record",
            session="e8",
            item=generate_unique_name(),
            waitsOn=create_open_defect(oko)["id"],
        )["id"]
    }


def create_pending_instruction(oko):
    query = """UPDATE instructions SET state = 'pending', judged_by = NULL
               WHERE id = (SELECT min(id) FROM instructions WHERE defect = 10) RETURNING 'I' || id"""
    return {"id": oko.update_row(query)}


def create_compiler_error(oko):
    (oko.project / "log").write_text(output := f"x.c:1:9: error: '{generate_unique_name()}' undeclared\n")
    return {"repo": str(oko.project), "output": output}


def create_unresolved_charge(oko):
    query = """INSERT INTO marks (kind, identity, repo, "commit", candidates, recorded_by, recorded_at)
               SELECT 'commit', ?1, '/repo', ?1, ?2, recorded_by, recorded_at FROM marks LIMIT 1
               RETURNING 'C' || id"""
    return {
        "id": oko.update_row(query, generate_unique_name(), json.dumps({"outside1": None, "outside2": None}))
    }


def create_ruling(oko):
    return {
        "id": oko.call_with_fallback(
            "rulings.record", text="Never push", subjects=["no-push"], by="operator"
        )["id"]
    }


def supersede_rulings(oko):
    for ruling in oko.call_with_fallback("rulings.list")["rulings"]:
        oko.call_with_fallback("rulings.supersede", id=ruling["id"])


def set_role(oko):
    oko.call_with_fallback("sessions.role_set", id="standalone", role="supervisor", by="operator")


def build_reading_setup(kind):
    def set_up_job(oko):
        for reading_kind in ("other", kind):
            oko.call_with_fallback("tasks.kind", session="outside1", number=1, kind=reading_kind, sweep=True)
        return {"session": "outside1", "number": 1}

    return set_up_job


def get_project_params(oko):
    return {"cwd": str(oko.project)}


def add_rule(oko):
    rule = oko.call_with_fallback("tasks.add_rule", text="Be brief.", **get_project_params(oko))
    return {"session": rule["session"]}


def create_unread_message(oko):
    if oko.has_service:
        build_send_setup("Thanks.")(oko)
        return {"waiting": oko.call("tasks.sweep", sessions=["standalone"])["waiting"]}
    return None


def build_send_setup(text, state="idle"):
    def set_up_job(oko):
        oko.call("sessions.interrupt", id="standalone")
        oko.call("sessions.send", id="standalone", text=text, submit=True)
        oko.wait_for_state("standalone", state)

    return set_up_job


start_long_turn = build_send_setup("Go.\nrun: sleep 600", "working")


def interrupt_turn(oko):
    oko.call("sessions.interrupt", id="standalone")
    oko.call("sessions.wait", ids=["standalone"], until="idle")


def wait_for_idle_executors(oko):
    oko.call("sessions.wait", executorsOf="lead0", until="idle")


def create_held_message(oko):
    start_long_turn(oko)
    return {
        "message": oko.call("sessions.send", id="standalone", text="Later.", submit=True)["sent"][0][
            "message"
        ]
    }


def create_draft(oko):
    oko.call("sessions.send", id="standalone", text="A draft.")


def create_sign(oko):
    build_send_setup("Go.\nfail: Overloaded")(oko)
    oko.wait_for_sign("standalone", "provider failure")


def create_open_wait(oko):
    build_send_setup("Go.\nrun: oko wait --due 10m -- sleep 600", "working")(oko)
    while not (waits := oko.call("waits.list")["waits"]):
        time.sleep(0.02)
    return {"wait": waits[0]["id"]}


def start_extra_agent(oko):
    oko.start_demo_agent("spare", text="Hello.")


def start_agent_in_worktree(oko):
    reply = oko.call("sessions.start", harness="demo", name="spare", cwd=str(oko.project), worktree="spare")
    return {"cwd": reply["worktree"]}


def end_extra_agent(oko):
    oko.call("sessions.end", id="spare")


def start_extra_task(oko, name="spare"):
    request = {"text": "Task", "name": name, "harnesses": ["demo"], **get_project_params(oko)}
    (agent,) = oko.call("work.start", **request)["agents"]
    oko.call("sessions.wait", ids=[name], until="idle")
    Checkout(agent["worktree"], oko.env).commit_files({generate_unique_name(): "1"})


def remove_extra_task(oko, name="spare"):
    oko.call("work.remove", ids=[name], discard=True)


def start_declared_team(oko):
    oko.get_output("team", "up")
    return get_project_params(oko)


@contextmanager
def use_work_project(oko):
    """Gives the project a team, a local remote, a `gh` that only prints a URL, and a task with a commit."""
    checkout, remote_path = Checkout(oko.project, oko.env), oko.home / "remote"
    checkout.write_files({".oko.toml": '[agents.member]\nharness = "demo"'})
    checkout.git("init", "-q", "--bare", remote_path)
    checkout.git("config", "remote.origin.url", remote_path)
    (gh_path := oko.home / "bin/gh").write_text("#!/bin/sh\necho https://example.com/pull/1")
    gh_path.chmod(0o755)
    start_extra_task(oko, "task")
    yield
    remove_extra_task(oko, "task")
    shutil.rmtree(remote_path)


def ensure_service(oko):
    if not oko.has_service:
        oko.start_service()


def install_service(oko):
    oko.get_output("service", "install")
    oko.start_service()


@contextmanager
def serve_fake_model(oko):
    def answer(data):
        readings = [{"id": message["id"], "kind": "other"} for message in data.get("messages", ())]
        return {"readings": readings} if readings else data

    with FakeChatCompletions() as server:
        server.answer = answer
        oko.model = {"url": server.url, "model": "scripted"}
        server.serve_model(oko, "--daily-unasked", "0")
        yield


@contextmanager
def use_push_server(oko):
    with run_push_server() as server:
        config_path = oko.write("config.toml", f'notifyUrls = ["{server.build_url()}"]')
        yield
        config_path.unlink()


@contextmanager
def use_public_url(oko):
    configure_public_url(oko)
    yield
    (oko.state / "config.toml").unlink()


def add_paired_device(oko):
    pair_device(oko)


@contextmanager
def use_shared_ledger(oko):
    def restart_service():
        if oko.has_service:
            oko.get_output("down")
            oko.start_service()

    with Cluster() as cluster:
        oko.env["OKO_DATABASE_URL"] = cluster.create_database()
        restart_service()
        yield
        del oko.env["OKO_DATABASE_URL"]
        restart_service()


def get_database_params(oko):
    return {"database": oko.env["OKO_DATABASE_URL"]}


@contextmanager
def use_hosts(oko):
    with HostCluster(oko) as cluster:
        oko.get_output("down")  # the service needs the cluster's `ssh` on its PATH
        oko.start_service()
        cluster.add_host("dev")
        cluster.create_host("spare")
        yield
        oko.get_output("hosts", "remove", "dev")


def add_spare_host(oko):
    oko.get_output("hosts", "add", "spare")


def remove_spare_host(oko):
    oko.get_output("hosts", "remove", "spare")


def enter_program_terminal(oko):
    """Gives the next command the variables and the report log of a plain program's terminal."""
    (directory := oko.home / "reporter" / "terminals" / "t0").mkdir(parents=True, exist_ok=True)
    create_report_log(str(directory))
    oko.env |= {"OKO_TERMINAL": "t0", "OKO_TERMINAL_OWNER": str(oko.home / "reporter")}


def leave_program_terminal(oko):
    del oko.env["OKO_TERMINAL"], oko.env["OKO_TERMINAL_OWNER"]
