"""The location of OMP's transcripts, which use pi's record format."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from oko.harness.pi.transcripts import PiTranscripts
from oko.harness.transcripts import resolve_directories
lazy from oko.core.entries import ToolCall
lazy from oko.core.transcripts.sub_agents import SubAgentTask
lazy from oko.harness.omp.edits import convert_edit_arguments

# Beside a session's sub-agent files: the journal of file changes, and files that the agent wrote.
_ARTIFACT_PATH = re.compile(r"Z_[^/]+/(?:.+/)?(?:changes\.jsonl$|local/)")
_OMP_ROOT_VARIABLES = {"PI_CONFIG_DIR", "OMP_PROFILE", "PI_PROFILE", "XDG_DATA_HOME"}


def resolve_profile(env: Mapping[str, str]) -> tuple[str, tuple[str, ...]]:
    """Returns the agent directory relative to HOME, and its path segments for a non-default profile."""
    name = env.get("OMP_PROFILE", env.get("PI_PROFILE", "")).strip()
    profile = ("profiles", name) if name not in ("", "default") else ()
    return os.path.join(env.get("PI_CONFIG_DIR") or ".omp", *profile, "agent"), profile


class OmpTranscripts(PiTranscripts):
    root_variables = PiTranscripts.root_variables | _OMP_ROOT_VARIABLES
    agent_directory = ".omp/agent"

    def list_roots(self, env: Mapping[str, str]) -> Sequence[str]:
        directory, profile = resolve_profile(env)
        *overrides, default_root = super().list_roots(env)
        profile_roots = resolve_directories(env, None, directory, "sessions")
        if data_home := env.get("XDG_DATA_HOME"):  # where `omp config init-xdg` puts them
            profile_roots.append(os.path.abspath(os.path.join(data_home, "omp", *profile, "sessions")))
        roots = [*overrides, *profile_roots, default_root]
        archive_roots = [  # where `omp gc` moves old sessions
            os.path.join(os.path.dirname(root), "archive", "sessions")
            for root in roots
            if os.path.basename(root) == "sessions"
        ]
        return list(dict.fromkeys(roots + archive_roots))

    def is_transcript(self, path: str) -> bool:
        return super().is_transcript(path) and not _ARTIFACT_PATH.search(path)

    def normalize_call(self, call: ToolCall) -> ToolCall:
        return ToolCall(call.id, call.tool, convert_edit_arguments(call.arguments))

    def list_sub_agent_tasks(self, call: ToolCall) -> Sequence[SubAgentTask]:
        match call.arguments:
            case {"tasks": [_, *_] as tasks}:
                return [SubAgentTask.from_arguments(task) for task in tasks]
        return super().list_sub_agent_tasks(call)

    def matches_first_records(self, first_records: Sequence[Mapping[str, Any]]) -> bool:
        return not super().matches_first_records(first_records)
