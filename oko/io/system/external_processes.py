"""Agent CLIs that run outside Oko, and which of them has a session open."""

import os
from collections.abc import Collection
from contextlib import suppress
from itertools import islice

import psutil
from attrs import frozen

from oko.core.transcripts.activity import Activity
from oko.harness import get_harness, load_harnesses
from oko.harness.driver import SessionUsage
from oko.io.system.agent_process import LocalProcess, get_process_tty
from oko.io.system.processes import belongs_to_agent, list_ancestor_pids
from oko.io.system.shared_daemons import is_shared_daemon


@frozen
class ExternalProcess:
    process: psutil.Process  # never signals another process that has reused the pid
    usage: SessionUsage

    def __str__(self) -> str:
        return f"process {self.process.pid}, outside Oko, {self.usage}"


def find_external_processes(activity: Activity, own_agent_pids: Collection[int]) -> list[ExternalProcess]:
    """The user's processes that run the session, or may; the most certain first."""
    traits = get_harness(activity.harness).traits
    result = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                traits.is_program(argv := process.cmdline())
                and process.uids().real == os.getuid()
                and not _is_agent_descendant(process.pid, own_agent_pids)
                and (usage := _detect_usage(process, argv, activity))
            ):
                result.append(ExternalProcess(process, usage))
    return sorted(result, key=lambda external_process: external_process.usage is SessionUsage.MAY_RUN)


def find_ancestor_session(pid: int, user_home: str) -> str | None:
    """The session of the nearest CLI ancestor of `pid`, if its HOME is `user_home` and it reports one."""
    for ancestor in islice(list_ancestor_pids(pid), 1, None):
        with suppress(psutil.Error, OSError):
            argv = (process := psutil.Process(ancestor)).cmdline()
            for harness in load_harnesses().values():
                if harness.traits.is_program(argv) and (env := process.environ()).get("HOME") == user_home:
                    if harness.traits.is_shared_server(argv):
                        return harness.traits.get_session_from_env(psutil.Process(pid).environ())
                    agent = LocalProcess(ancestor, get_process_tty(ancestor), "", env)
                    binding = harness.driver.find_binding(agent)
                    return binding.session if binding else None
    return None


def find_process_session(pid: int, user_home: str) -> str | None:
    """The session of the CLI process `pid`, or a placeholder that has no role if it reports none.

    None if the process has another HOME.
    """
    with suppress(psutil.Error, OSError):
        argv, env = (process := psutil.Process(pid)).cmdline(), process.environ()
        for harness in load_harnesses().values():
            if harness.traits.is_program(argv):
                if env.get("HOME") != user_home:
                    return None
                if binding := harness.driver.find_binding(LocalProcess(pid, get_process_tty(pid), "", env)):
                    return binding.session
    return f"process-{pid}"


def _is_agent_descendant(pid: int, agent_pids: Collection[int]) -> bool:
    return any(
        ancestor in agent_pids and belongs_to_agent(pid, ancestor) for ancestor in list_ancestor_pids(pid)
    )


def _detect_usage(process: psutil.Process, argv: list[str], activity: Activity) -> SessionUsage | None:
    harness, env = get_harness(activity.harness), process.environ()
    transcript = os.path.realpath(activity.transcript)
    has_session_argument = any(activity.session in argument for argument in argv)
    roots = map(os.path.realpath, harness.transcripts.list_roots(env))
    if not (has_session_argument or any(transcript.startswith(f"{root}/") for root in roots)):
        return None
    agent = LocalProcess(process.pid, get_process_tty(process.pid), "", env)
    is_in_session_directory = os.path.realpath(activity.cwd or "/") == process.cwd()
    usage = harness.driver.detect_session_usage(
        agent, activity.session, matches_cwd_or_argv=has_session_argument or is_in_session_directory
    )
    if usage is SessionUsage.MAY_RUN and any(map(is_shared_daemon, list_ancestor_pids(process.pid))):
        return None  # the daemon itself, or an idle worker: a worker that runs a session reports it
    return SessionUsage.SERVES if usage and harness.traits.is_shared_server(argv) else usage
