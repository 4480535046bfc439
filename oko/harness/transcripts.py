"""The interface to a harness's transcripts: their location, and the session that owns each one."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

lazy from oko.core.entries import ToolCall
lazy from oko.core.transcripts.sub_agents import SubAgentTask
lazy from oko.harness.decoding import Decoder
lazy from oko.harness.layouts import DatabaseLayout, DocumentLayout

COMPRESSION_SUFFIXES = (".zst", ".gz")


class TranscriptOwner(NamedTuple):
    session: str
    agent: str | None = None


class TranscriptFormat(ABC):
    """A transcript is a file with one JSON object on each line, unless `get_layout` says otherwise."""

    suffix: ClassVar[str] = ".jsonl"
    layout_suffixes: ClassVar[tuple[str, ...]] = ()  # of the files that may have a layout
    root_variables: ClassVar[frozenset[str]] = frozenset()  # those that `list_roots` reads

    @property
    @abstractmethod
    def decoder(self) -> type[Decoder]:
        """With a `lazy import`, a CLI that has no transcript costs no start-up time."""

    @abstractmethod
    def list_roots(self, env: Mapping[str, str]) -> Sequence[str]:
        """The databases, and the directories that contain transcripts at any depth.

        With `env`, the CLI writes to the first.
        """

    def get_layout(self, path: str) -> DocumentLayout | DatabaseLayout | None:
        """Selects the store of a file or a transcript; None for JSONL. Each layout must be a singleton."""
        return None

    def is_database(self, path: str) -> bool:
        """Called for every root, even a missing one. An override can avoid the import of its layouts."""
        return isinstance(self.get_layout(path), DatabaseLayout)

    def is_transcript(self, path: str) -> bool:
        """Whether a file under one of the roots is a transcript, or holds transcripts."""
        return strip_compression_suffix(path).endswith(self.suffix)

    def get_owner_from_path(self, path: str) -> TranscriptOwner:
        return TranscriptOwner(os.path.basename(strip_compression_suffix(path)).removesuffix(self.suffix))

    def is_path_conclusive(self, path: str) -> bool:
        """False if `get_owner_from_records` may return a different owner."""
        return True

    def get_owner_from_records(
        self, path_owner: TranscriptOwner, first_records: Sequence[Mapping[str, Any]]
    ) -> TranscriptOwner:
        """The file's owner, derived from its first two records."""
        return path_owner

    def may_belong_to(self, path: str, main_path: str) -> bool:
        """Whether an inconclusive `path` may belong to the session of `main_path`. False avoids a read."""
        return True

    def matches_first_records(self, first_records: Sequence[Mapping[str, Any]]) -> bool:
        """Called only when two harnesses share a root."""
        return True

    def list_process_locks(self, path: str) -> Mapping[int, str]:
        """The lock file of each process that runs, or ran, the session of `path`. May raise OSError."""
        return {}

    def list_locking_pids(self, env: Mapping[str, str]) -> Iterable[int]:
        """The keys of `list_process_locks`, for every transcript."""
        return ()

    def normalize_call(self, call: ToolCall) -> ToolCall:
        """For display: converts the CLI's own argument formats to those that `describe_call` reads."""
        return call

    def list_sub_agent_tasks(self, call: ToolCall) -> Sequence[SubAgentTask]:
        """For a call of the category DELEGATE: one task for each sub-agent that it starts."""
        return [SubAgentTask.from_arguments(call.arguments)]

    def read_title(self, path: str) -> str | None:
        """For a CLI that stores the title beside each transcript. May raise OSError."""
        return None

    def get_titles_path(self, root: str) -> str | None:
        """The file that stores titles, if the transcripts do not."""
        return None

    def parse_titles(self, records: Iterable[Mapping[str, Any]]) -> dict[str, str]:
        return {}


def resolve_directories(
    env: Mapping[str, str], variable: str | None, default: str, *path_segments: str
) -> list[str]:
    """The directory in `variable`, if it is set, then `default` under HOME."""
    home = env.get("HOME", "")
    override = env.get(variable, "") if variable else ""
    if override == "~" or override.startswith("~/"):
        override = home + override[1:]
    base_directories = (override, home and os.path.join(home, default))
    return [
        os.path.abspath(os.path.join(base_directory, *path_segments))
        for base_directory in base_directories
        if base_directory
    ]


def is_compressed(path: str) -> bool:
    return path.endswith(COMPRESSION_SUFFIXES)


def strip_compression_suffix(path: str) -> str:
    return path.rpartition(".")[0] if is_compressed(path) else path


def get_stem(path: str) -> str:
    return strip_compression_suffix(path).rpartition("/")[2].removesuffix(".jsonl")
