"""OMP loads pi's extension."""

from collections.abc import Mapping

from oko.harness.omp.transcripts import resolve_profile
from oko.harness.pi.hooks import PiHooks
from oko.harness.transcripts import resolve_directories


class OmpHooks(PiHooks):
    events = (*PiHooks.events, "session_switch")

    def get_path(self, env: Mapping[str, str]) -> str:
        directory, profile = resolve_profile(env)
        variable = None if profile else "PI_CODING_AGENT_DIR"
        # A distinct file name, because PI_CODING_AGENT_DIR can point both CLIs at one directory.
        return resolve_directories(env, variable, directory, "extensions", "oko-rules-omp.js")[0]
