"""One job for every command and API method. `commands` runs them."""

import re
from collections.abc import Callable
from contextlib import nullcontext

from attrs import frozen

from benchmarks import job_setups as setups
from benchmarks.history import MESSAGE_TEXT

# The jobs that are exempt from the target, with the reason. All others are common commands.
EXEMPT_JOBS = {
    "demo --once": "it runs a scenario with its own agents",
    "doctor": "it is run after an installation or a fault, and checks every store",
    "hooks install --harness claude": "it is run once",
    "hooks uninstall --harness claude": "it is run once",
    "mcp": "a server, which starts once for a session",
    "notify test": "it is run once, and waits for Apprise's import and for each URL",
    "service install": "it is run once",
    "service uninstall": "it is run once",
    "tasks copy": "it is run once, and moves the whole ledger",
    "hosts add spare": "it is run once, and logs in with ssh",
    "hosts remove spare": "it is run once",
    "hosts connect dev": "it runs ssh",
    "hosts run -- --version": "it runs a login shell",
    "down": "it waits for the service to exit",
    "down --all": "it waits for every agent to exit",
    "sessions resume --all": "it starts every agent, after a reboot",
}


@frozen
class Job:
    command_line: str | None  # `{name}` is replaced by that parameter
    method: str | None
    params: dict
    setup: Callable  # runs before each round, untimed; may return more parameters
    teardown: Callable  # runs after each round, untimed

    @property
    def name(self):
        return (
            self.method
            if self.command_line is None
            else re.sub(r"{(\w+)}", lambda match: match[1].upper(), self.command_line)
        )


def build_job(command_line, method=None, setup=lambda oko: None, teardown=lambda oko: None, **params):
    return Job(command_line, method, params, setup, teardown)


@frozen
class Group:
    jobs: list[Job]
    runs_in_process: bool  # whether the jobs work without a service
    fixture: Callable = lambda oko: nullcontext()


READ_JOBS = [
    build_job(""),
    build_job("--help"),
    build_job("--version"),
    build_job("completion bash"),
    build_job("doctor"),
    build_job("mcp"),
    build_job("sessions agents", "sessions.agents"),
    build_job("ls", "sessions.live"),
    build_job("sessions names"),
    build_job("rules list"),
    build_job("sessions terminals", "sessions.terminals"),
    build_job("sessions attention", "sessions.attention"),
    build_job("usage", "usage.report"),
    build_job("inbox", "inbox.list"),
    build_job("status --line", "inbox.count"),
    build_job("sessions policy run", "sessions.policy_run"),
    build_job("sessions search {words}", "sessions.search", words="ciwa"),
    build_job("sessions messages {id}", "sessions.messages", id="outside1"),
    build_job("sessions messages {id} --last 5 --follow", id="outside1"),
    build_job(None, "sessions.page", id="outside1"),
    build_job(None, "sessions.timeline", id="outside1"),
    build_job("sessions deliveries", "sessions.deliveries"),
    build_job("sessions delivery {message}", "sessions.delivery", message="M1"),
    build_job("sessions role list", "sessions.roles"),
    build_job("sessions role show {id}", "sessions.role_show", id="e1"),
    build_job("sessions control show", "sessions.control_show"),
    build_job("defects list", "defects.list"),
    build_job("defects list --state open", "defects.list", state="open"),
    build_job("defects show {id}", "defects.show", id="D50"),
    build_job("instructions list", "instructions.list"),
    build_job("instructions list --session {session}", "instructions.list", session="e7"),
    build_job("instructions show {id}", "instructions.show", id="I500"),
    build_job("blockers list", "blockers.list"),
    build_job("rulings list", "rulings.list"),
    build_job("scorecard standing", "scorecard.standing"),
    build_job("work list", "work.list"),
    build_job("work progress", "work.progress"),
    build_job("reflection report", "reflection.report"),
    build_job("waits list", "waits.list"),
    build_job("tasks rules --all", "tasks.rules", all=True),
    build_job("tasks rules --open", "tasks.rules", open=True),
    build_job("tasks map --session outside1", "tasks.map", sessions=["outside1"]),
    build_job(None, "tasks.status"),
    build_job("hooks run", "hooks.run", harness="claude", cwd="/"),
    build_job(None, "service.may_stop"),
]
WRITE_JOBS = [
    build_job(
        "sessions role set {id} supervisor --by operator",
        "sessions.role_set",
        by="operator",
        id="standalone",
        role="supervisor",
    ),
    build_job("sessions role clear {id}", "sessions.role_clear", setups.set_role, id="standalone"),
    build_job("inbox read e1", "inbox.read", ids=["e1"]),
    build_job("inbox unread e1", "inbox.unread", ids=["e1"]),
    build_job("defects record --title {title}", "defects.record", title="The parser drops a line"),
    build_job(
        "defects note {id} --text {text}", "defects.note", setups.create_open_defect, text="It fails on main"
    ),
    build_job("defects assign {id} --owner {owner}", "defects.assign", setups.create_open_defect, owner="e9"),
    build_job(
        "defects repaired {id} --revision .@HEAD",
        "defects.repaired",
        setups.create_owned_defect,
        revision=".@HEAD",
    ),
    build_job("defects close {id}", "defects.close", setups.create_open_defect),
    build_job("defects withdraw {id}", "defects.withdraw", setups.create_open_defect),
    build_job("defects reopen {id}", "defects.reopen", setups.create_closed_defect),
    build_job(
        "instructions settle {id} --as acted",
        "instructions.settle",
        setups.create_pending_instruction,
        as_="acted",
    ),
    build_job("instructions retract {id}", "instructions.retract", setups.create_pending_instruction),
    build_job(
        "blockers record --session {session} --item {item} --waits-on {waits_on}",
        "blockers.record",
        setups.create_awaited_defect,
        session="e8",
    ),
    build_job("blockers clear {id}", "blockers.clear", setups.create_blocker),
    build_job(
        "rulings record --text {text} --subject no-push --by operator",
        "rulings.record",
        teardown=setups.supersede_rulings,
        text="Never push",
        subjects=["no-push"],
        by="operator",
    ),
    build_job("rulings supersede {id}", "rulings.supersede", setups.create_ruling),
    build_job("scorecard charge --repo . --errors log", "scorecard.charge", setups.create_compiler_error),
    build_job(
        "scorecard resolve {id} --nobody", "scorecard.resolve", setups.create_unresolved_charge, nobody=True
    ),
    build_job("tasks sweep", "tasks.sweep"),
    build_job(
        "tasks kind {session} {number} {kind}",
        "tasks.kind",
        setups.build_reading_setup("other"),
        kind="question",
    ),
    build_job(
        "tasks state {session} {number} {state}",
        "tasks.state",
        setups.build_reading_setup("order"),
        state="done",
    ),
    build_job("tasks withdraw {session} {number}", "tasks.withdraw", setups.build_reading_setup("rule")),
    build_job("rules add {text}", "tasks.add_rule", setups.get_project_params, text="Be brief."),
    build_job("rules withdraw {session}", setup=setups.add_rule),
    build_job("hooks install --harness claude", "hooks.install", harnesses=["claude"]),
    build_job("hooks uninstall --harness claude", "hooks.uninstall", harnesses=["claude"]),
    build_job("sessions control on", "sessions.control_set", on=True),
    build_job("sessions control off", "sessions.control_set", on=False),
    build_job("sessions control run --dry-run", "sessions.control_run", dry_run=True),
    build_job("wait --due 10m -- true"),
    build_job("report idle", setup=setups.enter_program_terminal, teardown=setups.leave_program_terminal),
]
MODEL_JOBS = [
    build_job("model set --url {url} --model {model}", "model.set", lambda oko: oko.model),
    build_job("model show", "model.show"),
    build_job("model probe", "model.probe"),
    build_job(None, "tasks.read", setups.create_unread_message),
    build_job("model clear", "model.clear"),
]
TERMINAL_JOBS = [
    build_job("up"),
    build_job("status", "service.status"),
    build_job("dashboard --no-open", "service.dashboard"),
    build_job("watch", "sessions.watch"),
    build_job(None, "sessions.notices"),
    build_job(None, "notify.presence"),
    build_job(None, "feed.ping"),
    build_job(None, "feed.subscribe", id="e1", to="screen"),
    build_job(None, "feed.unsubscribe", id="e1", to="screen"),
    build_job("sessions screen {id}", "sessions.screen", id="e1"),
    build_job("sessions attach {id}", "sessions.attach", id="e1", size=[120, 40]),
    build_job("sessions wait e1 --until idle", "sessions.wait", ids=["e1"], until="idle"),
    build_job(
        "sessions send {id} --text {text} --submit",
        "sessions.send",
        setups.interrupt_turn,
        id="standalone",
        text=MESSAGE_TEXT,
        submit=True,
    ),
    build_job(
        "sessions send --executors-of lead0 --defect new --text {text} --submit",
        "sessions.send",
        setups.wait_for_idle_executors,
        executors_of="lead0",
        defect="new",
        text=MESSAGE_TEXT,
        submit=True,
    ),
    build_job("sessions command {id} /compact", "sessions.command", id="standalone", command="/compact"),
    build_job("sessions handover {id}", "sessions.handover", id="lead0"),
    build_job(
        "sessions cancel {message}", "sessions.cancel", setups.create_held_message, setups.interrupt_turn
    ),
    build_job("sessions interrupt {id}", "sessions.interrupt", setups.start_long_turn, id="standalone"),
    *(
        build_job(
            f"{command} {{id}} allow",
            "sessions.answer",
            setups.build_send_setup("Go.\nask: true", "dialog"),
            setups.interrupt_turn,
            id="standalone",
            decision="allow",
        )
        for command in ("sessions answer", "answer")
    ),
    build_job("sessions keys {id} down", "sessions.keys", id="standalone", keys=["down"]),
    build_job("sessions discard {id}", "sessions.discard", setups.create_draft, id="standalone"),
    build_job(
        "sessions attention snooze {id} --for 60",
        "sessions.snooze",
        setups.create_sign,
        id="standalone",
        seconds=60,
    ),
    build_job("waits interrupt {wait}", "waits.interrupt", setups.create_open_wait, setups.interrupt_turn),
    build_job(
        "sessions start --harness demo --name {name}",
        "sessions.start",
        lambda oko: {"cwd": str(oko.project)},
        setups.end_extra_agent,
        harness="demo",
        name="spare",
    ),
    build_job("sessions end {id}", "sessions.end", setups.start_extra_agent, id="spare"),
    build_job("new --harness demo --name spare", teardown=setups.end_extra_agent),
    build_job(None, "sessions.harnesses"),
    build_job(None, "sessions.current", setups.start_agent_in_worktree, setups.end_extra_agent),
    build_job("next --json"),
    build_job("attach e1"),
    build_job(
        "send standalone {text}",
        "sessions.send_each",
        setups.interrupt_turn,
        ids=["standalone"],
        text=MESSAGE_TEXT,
    ),
    build_job(
        "ask standalone {text}", "sessions.ask", setups.interrupt_turn, ids=["standalone"], text=MESSAGE_TEXT
    ),
    build_job("rename {id} {name}", "sessions.rename", id="standalone", name="standalone"),
    build_job(
        "restart {id} --now",
        "sessions.restart",
        setups.start_extra_agent,
        setups.end_extra_agent,
        id="spare",
        now=True,
    ),
    build_job("end spare", setup=setups.start_extra_agent),
    build_job(
        "sessions resume {id}",
        "sessions.resume",
        lambda oko: setups.start_extra_agent(oko) or setups.end_extra_agent(oko),
        setups.end_extra_agent,
        id="spare",
    ),
]
WORK_JOBS = [
    build_job("trust", "work.trust", setups.get_project_params),
    build_job(None, "work.project", setups.get_project_params),
    build_job(
        "new {text} --harness demo --name {name}",
        "work.start",
        setups.get_project_params,
        setups.remove_extra_task,
        text="Task",
        name="spare",
        harnesses=["demo"],
    ),
    build_job("diff {id}", "work.diff", id="task"),
    build_job("exec {id} -- true", "work.checkout", id="task"),
    build_job("done {id}", "work.done", id="task"),
    build_job("work budget {id} {budget}", "work.budget", id="task", budget=5),
    build_job("work log {id}", "work.log", id="task"),
    build_job("pr {id}", "work.pr", id="task"),
    build_job("merge spare", "work.merge", setups.start_extra_task, ids=["spare"]),
    build_job("rm spare --discard", "work.remove", setups.start_extra_task, ids=["spare"], discard=True),
    build_job("team up", "team.up", setups.get_project_params, lambda oko: oko.get_output("team", "down")),
    build_job("team down", "team.down", setups.start_declared_team),
]
FLEET_JOBS = [
    build_job("tasks copy", "tasks.copy", setups.get_database_params),
    build_job("sessions agents --fleet", "fleet.agents", setups.get_database_params),
    build_job("sessions attention --fleet", "fleet.attention", setups.get_database_params),
]
HOST_JOBS = [
    build_job("hosts add spare", "hosts.add", teardown=setups.remove_spare_host, name="spare"),
    build_job("hosts remove spare", "hosts.remove", setups.add_spare_host, name="spare"),
    build_job("hosts connect dev", "hosts.connect", name="dev"),
    build_job("hosts list", "hosts.list"),
    build_job("hosts relay"),
    build_job("hosts run -- --version"),
    build_job(None, "hosts.open_link", protocol=1, version="0", machine="m"),
]
LIFECYCLE_JOBS = [
    build_job("demo --once"),
    build_job("service install", teardown=setups.ensure_service),
    build_job("service uninstall", setup=setups.install_service, teardown=setups.ensure_service),
    build_job("down", "service.stop", teardown=lambda oko: (oko.get_output("down"), oko.start_service())),
    build_job(
        "down --all", "service.end_agents", teardown=lambda oko: oko.has_service or oko.get_output("up")
    ),
    build_job("sessions resume --all", "sessions.resume_all"),
]
DEVICE_JOBS = [
    build_job("dashboard --pair", "devices.pair"),
    build_job("devices list", "devices.list"),
    build_job("devices revoke --all", "devices.revoke", setups.add_paired_device, all=True),
]
JOB_GROUPS = [
    Group(READ_JOBS, runs_in_process=True),
    Group(WRITE_JOBS, runs_in_process=True),
    Group(TERMINAL_JOBS, runs_in_process=False),
    Group(WORK_JOBS, runs_in_process=False, fixture=setups.use_work_project),
    Group(MODEL_JOBS, runs_in_process=True, fixture=setups.serve_fake_model),
    Group([build_job("notify test", "notify.test")], runs_in_process=True, fixture=setups.use_push_server),
    Group(DEVICE_JOBS, runs_in_process=False, fixture=setups.use_public_url),
    Group(FLEET_JOBS, runs_in_process=True, fixture=setups.use_shared_ledger),
    Group(HOST_JOBS, runs_in_process=False, fixture=setups.use_hosts),
    Group(LIFECYCLE_JOBS, runs_in_process=False),
]
