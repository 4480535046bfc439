"""OMP (oh-my-pi)."""

from oko.harness import Harness
from oko.harness.omp.traits import OmpTraits
from oko.harness.omp.transcripts import OmpTranscripts
lazy from oko.harness.omp.driver import OmpDriver
lazy from oko.harness.omp.hooks import OmpHooks

HARNESS = Harness("omp", OmpTraits(), OmpTranscripts(), lambda: OmpDriver(), lambda: OmpHooks())
