"""Which session a Claude Code process runs, and where that session has moved.

The agents view and `/background` move a session to a worker of a daemon that all of a user's sessions share.
The worker continues it under a new id. The terminal's process then only displays one worker or the list.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import msgspec

from oko.harness.driver import AgentProcess, BackgroundJob, Binding

_JOB_ID_LENGTH = 8  # a job's id is the start of its first session's id
_TAIL_BYTES = 1 << 16
_DEFAULT_TITLE = "Claude Code"
_AGENTS_VIEW_TITLE = "claude agents"


class _SessionEntry(msgspec.Struct, rename="camel"):
    """`sessions/PID.json`."""

    pid: int
    session_id: str
    name: str | None = None
    job_id: str | None = None  # set by a worker
    parked_job_id: str | None = None  # set by the process that the session has left
    unwatched: bool = False  # no terminal displays this worker


class _Continuation(msgspec.Struct, rename="camel"):
    """The transcript's `continued-in` record."""

    timestamp: datetime
    session_id: str
    continued_in_session_id: str


def find_binding(process: AgentProcess) -> Binding | None:
    entry = _find_own_entry(process)
    return Binding(entry.session_id) if entry else None


def find_job(process: AgentProcess, previous_job: BackgroundJob | None) -> BackgroundJob | None:
    own_entry = _find_own_entry(process)
    if own_entry is None:  # it is rewriting the entry, or has exited
        return previous_job
    if not (job_id := own_entry.parked_job_id):
        return None
    worker = None
    if (
        previous_job
        and previous_job.id == job_id
        and previous_job.pid
        and process.is_running(previous_job.pid)
    ):
        worker = _read_entry(process, previous_job.pid)
        if worker is None:  # it rewrites its entry in place at each change of status
            return previous_job
    if worker is None or worker.job_id != job_id:
        worker = next((candidate for candidate in _list_workers(process) if candidate.job_id == job_id), None)
    if worker is None:
        return BackgroundJob(job_id)
    previous_session = own_entry.session_id if worker.session_id.startswith(job_id) else None
    binding = Binding(worker.session_id, continues=previous_session)
    return BackgroundJob(job_id, binding, worker.pid, _is_displayed(process, worker))


def find_job_after_exit(process: AgentProcess, transcript: str, since_time: float) -> BackgroundJob | None:
    for line in reversed(process.read_tail(transcript, _TAIL_BYTES).splitlines()):
        with suppress(ValueError):
            record = msgspec.json.decode(line, type=_Continuation)
            if record.timestamp.timestamp() >= since_time:
                session = record.continued_in_session_id
                return BackgroundJob(session[:_JOB_ID_LENGTH], Binding(session, continues=record.session_id))
    return None


def _is_displayed(process: AgentProcess, worker: _SessionEntry) -> bool:
    """The registry reports only that some terminal displays `worker`. The title can exclude this one."""
    title = process.title
    if worker.unwatched or title.endswith(_AGENTS_VIEW_TITLE):
        return False
    if title.endswith((_DEFAULT_TITLE, worker.name or _DEFAULT_TITLE)):
        return True
    return not any(
        other_worker.name and title.endswith(other_worker.name) for other_worker in _list_workers(process)
    )


def _find_own_entry(process: AgentProcess) -> _SessionEntry | None:
    if entry := _read_entry(process, process.pid):
        return entry
    # If `claude` is a wrapper script, the registry lists its child.
    child_entries = (_read_entry(process, pid) for pid in process.list_process_tree()[1:])
    return next((entry for entry in child_entries if entry and not entry.job_id), None)


def _list_workers(process: AgentProcess) -> Iterator[_SessionEntry]:
    for name in process.list_directory(_get_registry_path(process)):
        pid = name.removesuffix(".json")
        if pid.isdecimal() and (worker := _read_worker(process, int(pid))):
            yield worker


def _read_worker(process: AgentProcess, pid: int) -> _SessionEntry | None:
    """The entry of a killed worker remains on disk."""
    entry = _read_entry(process, pid)
    return entry if entry and entry.job_id and process.is_running(pid) else None


def _read_entry(process: AgentProcess, pid: int) -> _SessionEntry | None:
    with suppress(ValueError):
        content = process.read_text(f"{_get_registry_path(process)}/{pid}.json")
        return msgspec.json.decode(content or "", type=_SessionEntry)
    return None


def _get_registry_path(process: AgentProcess) -> str:
    root = process.env.get("CLAUDE_CONFIG_DIR") or f"{process.env.get('HOME')}/.claude"
    return f"{root}/sessions"
