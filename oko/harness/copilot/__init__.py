"""GitHub Copilot CLI."""

from oko.harness import Harness
from oko.harness.copilot.traits import CopilotTraits
from oko.harness.copilot.transcripts import CopilotTranscripts
lazy from oko.harness.copilot.driver import CopilotDriver
lazy from oko.harness.copilot.hooks import CopilotHooks

HARNESS = Harness(
    "copilot", CopilotTraits(), CopilotTranscripts(), lambda: CopilotDriver(), lambda: CopilotHooks()
)
