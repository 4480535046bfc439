"""Runs a check on inputs that Hypothesis mutates. An input that reaches new code joins the corpus."""

import argparse
import atexit
import faulthandler
import random
import resource
import sys
import time
from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path

import hypothesis
from hypothesis import strategies as st

import oko
from fuzz import WORK_DIRECTORY

type Mutator = Callable[[bytes, random.Random], bytes]

INPUT_PATH = WORK_DIRECTORY / "input"
SOURCE_DIRECTORY = str(Path(oko.__file__).parent)
BATCH_SIZE = 200  # inputs between updates of the corpus
MAX_INPUT_BYTES = 1 << 16
INPUT_TIMEOUT_SECONDS = 10
MAX_RSS_BYTES = 1 << 30
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def mutate_bytes(data: bytes, rng: random.Random) -> bytes:
    """Replaces a short range of `data`, which may be empty."""
    start = rng.randint(0, len(data))
    source = rng.randint(0, len(data))
    fragment = data[source : source + rng.randint(1, 32)]
    number = b"%d" % (rng.choice((-1, 1)) * rng.getrandbits(rng.choice((1, 8, 32, 64, 1100))))
    replacement = rng.choice((b"", rng.randbytes(1), number, fragment, fragment * rng.randint(2, 200)))
    return data[:start] + replacement + data[start + rng.choice((0, 1, rng.randint(2, 32))) :]


def build_input_strategy(corpus: list[bytes], mutate: Mutator) -> st.SearchStrategy[bytes]:
    def build_input(data, mutation_seeds, insertions):
        data = reduce(mutate, map(random.Random, mutation_seeds), data)
        for index, fragment in insertions:
            index %= len(data) + 1
            data = data[:index] + fragment + data[index:]
        return data[:MAX_INPUT_BYTES]

    # Hypothesis also draws these from the source's constants, and from its own troublesome strings.
    insertion = st.tuples(st.integers(0, MAX_INPUT_BYTES), st.binary() | st.text().map(str.encode))
    mutation_seeds = st.lists(st.integers(0, 2**64), max_size=4)
    return st.builds(build_input, st.sampled_from(corpus), mutation_seeds, st.lists(insertion, max_size=1))


class BranchCounter:
    """Counts the functions and branches of Oko that have run. Each one costs a callback only once."""

    def __init__(self) -> None:
        self.count = 0
        monitoring, tool_id = sys.monitoring, sys.monitoring.COVERAGE_ID
        events = monitoring.events.PY_START, monitoring.events.BRANCH_LEFT, monitoring.events.BRANCH_RIGHT
        monitoring.use_tool_id(tool_id, "fuzz")
        for event in events:
            monitoring.register_callback(tool_id, event, self._record_event)
        monitoring.set_events(tool_id, sum(events))
        atexit.register(monitoring.set_events, tool_id, 0)  # the callback fails once globals are cleared

    def _record_event(self, code, *offsets):
        self.count += code.co_filename.startswith(SOURCE_DIRECTORY)
        return sys.monitoring.DISABLE


def run_with_limits(check_input: Callable[[bytes], object], data: bytes) -> None:
    INPUT_PATH.write_bytes(data)
    faulthandler.dump_traceback_later(INPUT_TIMEOUT_SECONDS, exit=True)  # also ends a hang in C code
    try:
        check_input(data)
    finally:
        faulthandler.cancel_dump_traceback_later()
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT_BYTES > MAX_RSS_BYTES:
        print(f"the process used over {MAX_RSS_BYTES >> 20} MiB", file=sys.stderr)
        raise KeyboardInterrupt  # Hypothesis would shrink any other exception, and overwrite the input


def run_fuzzer(
    check_input: Callable[[bytes], object], seeds: Iterable[bytes], mutate: Mutator = mutate_bytes
) -> None:
    """Calls `check_input` with `seeds`, then with mutations, until it raises or the time limit passes."""
    parser = argparse.ArgumentParser()
    parser.add_argument("path", nargs="?", type=Path, help="check only this saved input")
    parser.add_argument("--seconds", type=float, default=60, help="the time limit (default: 60)")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="the random seed")
    options = parser.parse_args()
    if options.path:
        run_with_limits(check_input, options.path.read_bytes())
        return

    print(f"seed {options.seed}; after a failure, the input is in {INPUT_PATH}", flush=True)
    corpus, branches, input_count = list(seeds), BranchCounter(), 0
    for data in corpus:
        run_with_limits(check_input, data)
    seed_branch_count = branches.count

    def check_and_collect(data: bytes) -> None:
        nonlocal input_count
        input_count, previous_count = input_count + 1, branches.count
        run_with_limits(check_input, data)
        if branches.count > previous_count:
            corpus.append(data)

    settings = hypothesis.settings(
        max_examples=BATCH_SIZE,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    rng, deadline = random.Random(options.seed), time.monotonic() + options.seconds
    while time.monotonic() < deadline:
        # A strategy must not change while Hypothesis draws from it, so each batch has its own copy.
        run_batch = hypothesis.given(build_input_strategy(corpus.copy(), mutate))(check_and_collect)
        hypothesis.seed(rng.getrandbits(64))(settings(run_batch))()
    print(
        f"{input_count:,} inputs passed; branches: {seed_branch_count} by the seeds, {branches.count} in all"
    )
