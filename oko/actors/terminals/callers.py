"""Maps a process to the agent that it belongs to."""

import time
from pathlib import PurePath

from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog
from oko.actors.transcripts.state import LIVE_SECONDS
from oko.core.callers import Caller
from oko.core.transcripts.activity import Activity
from oko.harness import get_marker_variables
from oko.harness.traits import MarkerKind
from oko.io.system.external_processes import find_ancestor_session, find_process_session
from oko.io.system.home import Home
from oko.io.system.origins import Origin, find_origin, has_flag_marker, read_working_directory
from oko.io.system.processes import belongs_to_agent, list_ancestor_pids


async def identify_caller(pid: int, fleet: FleetState, catalog: Ref[Catalog], home: Home) -> Caller:
    """Call while the process is alive. It is inspected before the first checkpoint."""
    if terminal := find_ancestor_terminal(pid, fleet):
        return Caller(terminal)
    if session := find_ancestor_session(pid, home.user_home):
        return Caller(session=session)
    origin = find_origin(pid, home, fleet.terminals)
    if terminal := select_terminal(origin, fleet):
        sessions = [session_id for session_id in origin.sessions if fleet.get_terminal(session_id)]
        return Caller(terminal, marker=origin.format_markers(terminal, *sessions))
    markers = {
        harness: variable
        for variable, harness in get_marker_variables(MarkerKind.FLAG).items()
        if has_flag_marker(pid, home, variable)
    }
    cwd = read_working_directory(pid) if markers else ""
    for session in origin.sessions:
        # With no transcript here, the session is from another HOME, such as an agent's temporary one.
        if fleet.has_agent(session) or session in await catalog.ask(Catalog.find_sessions, session):
            return Caller(session=session, marker=origin.format_markers(session))
    if origin.agent_pid and (session := find_process_session(origin.agent_pid, home.user_home)):
        return Caller(session=session, marker=origin.format_markers(str(origin.agent_pid)))
    # Such a marker has no session id, so it counts only if this home has a recent session outside Oko.
    activities = await catalog.ask(Catalog.list_written_since, time.time() - LIVE_SECONDS) if markers else []
    candidates = [
        activity
        for activity in activities
        if activity.harness in markers and not fleet.is_running(activity.session)
    ]
    if best_match := max(candidates, key=lambda activity: _score_session(activity, cwd), default=None):
        return Caller(session=best_match.session, marker=markers[best_match.harness])
    return Caller()


def _score_session(activity: Activity, cwd: str) -> tuple[int, float]:
    """The deepest directory that contains `cwd` has priority, and then the latest record."""
    directory = activity.cwd or ""
    return len(directory) if PurePath(cwd).is_relative_to(directory) else 0, activity.last_at


def select_terminal(origin: Origin, fleet: FleetState) -> str | None:
    """A session's variable has priority: a CLI's shared daemon inherits its parent agent's markers."""
    if status := next(filter(None, map(fleet.get_terminal, origin.sessions)), None):
        return status.launch.id
    return next(iter(origin.terminals), None)


def find_ancestor_terminal(pid: int, fleet: FleetState) -> str | None:
    terminals_by_pid = {status.launch.pid: status.launch.id for status in fleet.list_running_terminals()}
    terminals_by_pid |= {
        status.launch.job_pid: status.launch.id
        for status in fleet.list_running_terminals()
        if status.launch.job_pid
    }
    ancestor = (
        next((candidate for candidate in list_ancestor_pids(pid) if candidate in terminals_by_pid), None)
        if terminals_by_pid
        else None
    )
    # A daemon that an agent has started runs other sessions too.
    return terminals_by_pid[ancestor] if ancestor and belongs_to_agent(pid, ancestor) else None
