"""pi."""

from oko.harness import Harness
from oko.harness.pi.traits import PiTraits
from oko.harness.pi.transcripts import PiTranscripts
lazy from oko.harness.pi.driver import PiDriver
lazy from oko.harness.pi.hooks import PiHooks

HARNESS = Harness("pi", PiTraits(), PiTranscripts(), lambda: PiDriver(), lambda: PiHooks())
