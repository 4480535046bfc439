"""Codex CLI."""

from oko.harness import Harness
from oko.harness.codex.traits import CodexTraits
from oko.harness.codex.transcripts import CodexTranscripts
lazy from oko.harness.codex.driver import CodexDriver
lazy from oko.harness.codex.hooks import CodexHooks

HARNESS = Harness("codex", CodexTraits(), CodexTranscripts(), lambda: CodexDriver(), lambda: CodexHooks())
