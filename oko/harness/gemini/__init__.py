"""Gemini CLI."""

from oko.harness import Harness
from oko.harness.gemini.traits import GeminiTraits
from oko.harness.gemini.transcripts import GeminiTranscripts
lazy from oko.harness.gemini.driver import GeminiDriver
lazy from oko.harness.gemini.hooks import GeminiHooks

HARNESS = Harness(
    "gemini", GeminiTraits(), GeminiTranscripts(), lambda: GeminiDriver(), lambda: GeminiHooks()
)
