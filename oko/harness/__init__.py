"""One package for each agent CLI, which defines `HARNESS`. The other modules are their shared code."""

import os
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from importlib import import_module

from oko.core.errors import UsageError
lazy from oko.harness.driver import Driver
lazy from oko.harness.hooks import HarnessHooks
lazy from oko.harness.traits import MarkerKind, ProcessTraits
lazy from oko.harness.transcripts import TranscriptFormat

_TRAITS_FILENAME = "traits.py"  # distinguishes a harness's package without an import


class Harness:  # attrs would evaluate the annotations, and so import their modules
    """`driver` and `hooks` are created on first use, so an absent CLI never has them imported."""

    def __init__(
        self,
        name: str,
        traits: ProcessTraits,
        transcripts: TranscriptFormat,
        make_driver: Callable[[], Driver],
        make_hooks: Callable[[], HarnessHooks] | None = None,
    ) -> None:
        self.name, self.traits, self.transcripts = name, traits, transcripts
        self.has_hooks = make_hooks is not None
        self._make_driver, self._make_hooks = make_driver, make_hooks

    @cached_property
    def driver(self) -> Driver:
        return self._make_driver()

    @cached_property
    def hooks(self) -> HarnessHooks | None:
        return self._make_hooks() if self._make_hooks else None


@cache
def load_harnesses() -> Mapping[str, Harness]:
    directory = os.path.dirname(__file__)
    names = [
        name for name in os.listdir(directory) if os.path.exists(f"{directory}/{name}/{_TRAITS_FILENAME}")
    ]
    harnesses = (import_module(f"{__name__}.{name}").HARNESS for name in sorted(names))
    return {harness.name: harness for harness in harnesses}


def get_harness(name: str) -> Harness:
    try:
        return load_harnesses()[name.lower()]
    except KeyError:
        raise UsageError(f"the harness is one of {', '.join(load_harnesses())}; got {name}") from None


@cache
def get_marker_variables(*kinds: MarkerKind) -> Mapping[str, str]:
    """Returns the harness of each marker variable of `kinds`, or of any kind if none is given."""
    return {
        variable: name
        for name, harness in load_harnesses().items()
        if (variable := harness.traits.marker_variable) and (not kinds or harness.traits.marker_kind in kinds)
    }


def strip_session_variables(env: Mapping[str, str]) -> dict[str, str]:
    """A caller's `env` without the variables that a session of any CLI set."""
    for harness in load_harnesses().values():
        env = harness.traits.strip_session_variables(env)
    return dict(env)
