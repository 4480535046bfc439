"""Tracks which process runs a terminal's session: its agent, or a background job that took it over."""

from oko.harness.driver import AgentProcess, BackgroundJob, Driver
from oko.io.system.processes import belongs_to_agent


class JobTracker:
    def __init__(self, driver: Driver, process: AgentProcess) -> None:
        self._driver = driver
        self._process = process
        self.job: BackgroundJob | None = None

    def refresh_job(self) -> BackgroundJob | None:
        self.job = self._driver.find_job(self._process, self.job)
        return self.job

    def runs_session(self, pid: int) -> bool:
        job = self.refresh_job()
        return pid == job.pid if job else belongs_to_agent(pid, self._process.pid)

    def is_session_hidden(self) -> bool:
        """Whether the terminal displays something other than its own session."""
        return bool(self.job and (job := self.refresh_job()) and not job.is_displayed)
