"""Binds a terminal to the session that its agent runs, and rebinds it when the agent switches."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import trio
from attrs import evolve

from oko.actors.registers import LaunchRegister, Registers, RoleRegister
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.screen_monitor import BindingState, ScreenMonitor
from oko.actors.transcripts import Catalog, Transcripts
from oko.core.errors import Refusal
from oko.core.terminals import LaunchRecord
from oko.core.times import format_time
from oko.harness import get_harness
from oko.harness.driver import BackgroundJob, Binding
from oko.io.registers import work

_NEW_SESSION_SECONDS = 30.0

log = logging.getLogger(__name__)


class SessionBinder:
    def __init__(
        self,
        state: BindingState,
        monitor: ScreenMonitor,
        fleet: FleetState,
        transcripts: Transcripts,
        registers: Registers,
        on_record: Callable[[], None],
    ) -> None:
        self._state = state
        self._monitor = monitor
        self._fleet = fleet
        self._transcripts = transcripts
        self._registers = registers
        self._on_record = on_record
        self._binding_lock = trio.Lock()
        self._subscription = ExitStack()
        self.followed_session: str | None = None
        # Why the role or work transfer to the current session failed.
        self.transfer_error: Refusal | None = None

    def close(self) -> None:
        self._subscription.close()

    async def rebind_session(self) -> None:
        if not self._state.is_bound:
            self._adopt_wrapper_roots()
        binding = await self._find_binding()
        launch = self._state.launch
        if binding is None and launch.session and launch.was_bound:
            binding = Binding(launch.session, launch.transcript)
        holder = self._fleet.get_terminal(binding.session) if binding else None
        conflict = holder if holder and holder.is_running and holder.launch.id != launch.id else None
        self._state.conflicting_terminal = conflict.launch.name if conflict else None
        if binding and binding.session != self.followed_session and not conflict:
            async with self._binding_lock:
                if binding.session != self.followed_session:
                    await self._bind_session(binding)
        elif launch.has_pending_transfer and self.followed_session:
            async with self._binding_lock:
                await self._retry_transfer(self.followed_session)

    async def follow_job_after_exit(self) -> None:
        """A command such as `/background` ends the agent's process, and its session continues."""
        monitor = self._monitor
        if not (monitor.activity and self._state.is_bound):
            return
        job = monitor.driver.find_job_after_exit(
            monitor.process, monitor.activity.transcript, self._state.launch.started_at
        )
        if job and job.binding:
            self._record_job(job)
            with suppress(Refusal):  # the exit must be recorded regardless
                async with self._binding_lock:
                    await self._bind_session(job.binding)

    def record_transcript_path(self) -> None:
        """Records that the session has a file, so that a lost file is not mistaken for an empty session."""
        launch = self._state.launch
        if (activity := self._monitor.activity) and launch.transcript_seen != activity.transcript:
            self._update_launch(evolve(launch, transcript_seen=activity.transcript))

    def set_name(self, name: str) -> None:
        self._update_launch(evolve(self._state.launch, name=name))

    def mark_ended(self, ended_launch: LaunchRecord) -> None:
        """The caller stores `ended_launch`, together with its messages' results."""
        self._state.launch = ended_launch

    def unfollow_session(self) -> None:
        if self.followed_session:
            self._transcripts.catalog.tell(Catalog.unfollow_session, self.followed_session)
        self._subscription.close()

    async def _find_binding(self) -> Binding | None:
        monitor = self._monitor
        job = monitor.jobs.refresh_job()
        self._record_job(job)
        if job and not job.pid and monitor.channel.is_connecting:  # its worker is starting
            await monitor.channel.wait_until_connected()
            self._record_job(job := monitor.jobs.refresh_job())
        reported_binding = monitor.channel.state and monitor.channel.state.binding
        if job is None:
            return reported_binding or monitor.driver.find_binding(monitor.process)
        if reported_binding and job.binding and reported_binding.session == job.binding.session:
            return evolve(reported_binding, continues=job.binding.continues)
        return reported_binding or job.binding

    def _record_job(self, job: BackgroundJob | None) -> None:
        launch = self._state.launch
        job_id, job_pid = (job.id, job.pid) if job else (None, None)
        if (job_id, job_pid) != (launch.job, launch.job_pid):
            self._update_launch(evolve(launch, job=job_id, job_pid=job_pid))
            self._monitor.channel.recheck_client()

    def _update_launch(self, launch: LaunchRecord) -> None:
        self._state.launch = launch
        self._registers.launches.tell(LaunchRegister.schedule_store, launch)

    def _adopt_wrapper_roots(self) -> None:
        """A wrapper can set the variables that relocate the CLI's files, after Oko has launched it."""
        monitor, harness = self._monitor, get_harness(self._state.launch.harness)
        if not (variables := harness.transcripts.root_variables):
            return
        for argv, env in monitor.process.read_environments():
            roots = {name: env[name] for name in variables if env.get(name)}
            if harness.traits.is_program(argv) and not roots.items() <= self._state.launch.root_env.items():
                monitor.process.env = {**self._state.launch.root_env, **roots}
                self._state.launch = evolve(self._state.launch, root_env=monitor.process.env)
                return

    async def _bind_session(self, binding: Binding) -> None:
        old_session, new_session = self._state.launch.session, binding.session
        await self._transcripts.catalog.ask(
            Catalog.follow_session,
            self._state.launch.harness,
            new_session,
            self._state.launch.root_env,
            binding.transcript,
        )
        self.unfollow_session()
        self._subscription.enter_context(
            self._fleet.activity.subscribe(lambda _: self._on_record(), new_session)
        )
        if new_session != old_session or not self._state.launch.was_bound:
            await self._switch_session(old_session if old_session != new_session else None, binding)
        else:
            await self._retry_transfer(new_session)
        self.followed_session, self._state.is_bound = new_session, True
        self._monitor.channel.select_session(new_session)
        self.record_transcript_path()

    def _is_successor(self, session: str) -> bool:
        """Whether `session` is new, a fork or a predecessor here, rather than one with its own history."""
        activity = self._fleet.activity.get(session)
        has_history = activity is not None and 0 < activity.last_at < time.time() - _NEW_SESSION_SECONDS
        is_known_session = session in self._fleet.roles or self._fleet.get_terminal(session) is not None
        is_known_session |= session in self._state.launch.left
        return session in self._state.launch.predecessors or not (has_history or is_known_session)

    async def _switch_session(self, old_session: str | None, binding: Binding) -> None:
        """The launch is stored last. A crash before that repeats the other steps, which are idempotent."""
        launch, new_session, now = self._state.launch, binding.session, time.time()
        # A resume opens the earlier id if the continuation never got a transcript.
        is_continuation = old_session in (None, binding.continues) or (
            not launch.was_bound and new_session in launch.continues
        )
        continued_sessions = tuple(
            session_id
            for session_id in (*launch.continues, old_session)
            if is_continuation and session_id and session_id != new_session
        )
        is_successor = is_continuation or self._is_successor(new_session)
        candidate_sessions = (*launch.heir_to, old_session) if old_session and is_successor else ()
        predecessors, interrupted_at = launch.predecessors, launch.interrupted_at
        if old_session:
            interrupted_at = None
            predecessors = (
                tuple(session_id for session_id in (*predecessors, old_session) if session_id != new_session)
                if is_successor
                else ()
            )
        predecessor_sessions = tuple(session for session in candidate_sessions if session != new_session)
        self.transfer_error = await self._transfer_role_and_work(
            evolve(launch, heir_to=predecessor_sessions), new_session
        )
        previous_sessions = {
            session: timestamp for session, timestamp in launch.left.items() if session != new_session
        } | ({old_session: now} if old_session else {})
        switched_launch = evolve(
            self._state.launch,
            session=new_session,
            transcript=binding.transcript,
            transcript_seen=None,
            left=previous_sessions,
            predecessors=predecessors,
            interrupted_at=interrupted_at,
            continues=continued_sessions,
            heir_to=predecessor_sessions,
            was_bound=True,
        )
        self._state.launch = (
            switched_launch if self.transfer_error else switched_launch.clear_pending_transfer()
        )
        try:
            await self._registers.launches.ask(LaunchRegister.store_launches, [self._state.launch])
        except Refusal as refusal:
            self.transfer_error = refusal
        if self.transfer_error:
            log.error("%s moved to session %s: %s", launch.name, new_session, self.transfer_error)

    async def _retry_transfer(self, session: str) -> None:
        """After a failure, such as a full disk, each `rebind_session` retries, also after a restart."""
        if self._state.launch.has_pending_transfer:
            self.transfer_error = await self._transfer_role_and_work(self._state.launch, session)
            if not self.transfer_error:
                self._update_launch(self._state.launch.clear_pending_transfer())

    async def _transfer_role_and_work(self, launch: LaunchRecord, session: str) -> Refusal | None:
        """Transfers the predecessors' role and work to `session`, and sets the role in `launch`."""
        roles, now = self._registers.roles, format_time(time.time())
        try:
            for old_session in reversed(launch.heir_to):
                await roles.ask(RoleRegister.transfer_to_session, old_session, session)
                await self._registers.store.write(work.transfer_to_session, old_session, session, now)
            has_acquired_role = launch.was_bound and session in self._fleet.roles
            if launch.role and not has_acquired_role:
                supervisor = launch.supervisor and self._find_successor(launch.supervisor)
                await roles.ask(RoleRegister.set_role, session, launch.role, supervisor, launch.started_by)
        except Refusal as refusal:
            return refusal
        return None

    def _find_successor(self, supervisor: str) -> str:
        """`supervisor` may have run `/clear` while this agent was starting."""
        if supervisor in self._fleet.roles:
            return supervisor
        launches = (status.launch for status in self._fleet.list_running_terminals())
        return next((launch.key for launch in launches if supervisor in launch.left), supervisor)
