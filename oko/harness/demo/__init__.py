"""A demo agent that needs no account."""

from oko.harness import Harness
from oko.harness.demo.traits import DemoTraits
from oko.harness.demo.transcripts import DemoTranscripts
lazy from oko.harness.demo.driver import DemoDriver

HARNESS = Harness("demo", DemoTraits(), DemoTranscripts(), lambda: DemoDriver())
