"""OpenCode."""

from oko.harness import Harness
from oko.harness.opencode.traits import OpenCodeTraits
from oko.harness.opencode.transcripts import OpenCodeTranscripts
lazy from oko.harness.opencode.driver import OpenCodeDriver
lazy from oko.harness.opencode.hooks import OpenCodeHooks

HARNESS = Harness(
    "opencode", OpenCodeTraits(), OpenCodeTranscripts(), lambda: OpenCodeDriver(), lambda: OpenCodeHooks()
)
