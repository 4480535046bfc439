"""Claude Code."""

from oko.harness import Harness
from oko.harness.claude.traits import ClaudeTraits
from oko.harness.claude.transcripts import ClaudeTranscripts
lazy from oko.harness.claude.driver import ClaudeDriver
lazy from oko.harness.claude.hooks import ClaudeHooks

HARNESS = Harness(
    "claude", ClaudeTraits(), ClaudeTranscripts(), lambda: ClaudeDriver(), lambda: ClaudeHooks()
)
