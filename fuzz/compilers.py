"""Compiler output, as `oko scorecard charge` reads it; a model's response; and Tama's catalogue."""

import json
import time
from contextlib import suppress
from pathlib import Path

from fuzz import WORK_DIRECTORY
from fuzz.engine import run_fuzzer
from oko.core.errors import Refusal
from oko.core.governance.compilers import parse_compiler_errors
from oko.core.governance.rulings import COMPARISON_PROMPT, build_comparison_data
from oko.core.ledger.classification import READINGS_PROMPT
from oko.io.storage.codec import encode
from oko.io.system.home import Home
from oko.io.tama import load_blocking_hooks

RECORDINGS_DIRECTORY = Path(__file__).parents[1] / "tests/support/governance/recorded"
CATALOGUE = WORK_DIRECTORY / ".shared-hooks/registry.json"
CATALOGUE.parent.mkdir()

HOOK = {"id": "gate", "aliases": ["old"], "description": "A gate.", "occurrences": [{"blocking": True}]}
SEEDS = [
    *(path.read_bytes() for path in sorted(RECORDINGS_DIRECTORY.glob("*.txt"))),
    b"make[1]: Entering directory '/p'\nx.c:1:9: error: no\n    1 | x\nmake[1]: Leaving directory '/p'\n",
    b'x.py:2: error: Incompatible types in\nassignment  [assignment]\n    one: int = "a"\nFound 1 error\n',
    b'```json\n{"reason": "None.", "conflicts": false, "ruling": null}\n```',
    b'{"readings": [{"id": 1, "kind": "rule"}]}',
    json.dumps({"catalog": {"agentHooks": [HOOK]}}).encode(),
]


def check_input(data):
    text = data.decode(errors="replace")
    check_output(text)
    for prompt in (COMPARISON_PROMPT, READINGS_PROMPT):
        with suppress(ValueError):
            prompt.parse_response(text)
    if text.startswith('{"cat'):
        CATALOGUE.write_bytes(data)
        with suppress(Refusal):
            COMPARISON_PROMPT.build_prompt(
                build_comparison_data("Go.", [], load_blocking_hooks(Home(str(WORK_DIRECTORY))))
            )


def check_output(output):
    started_at = time.process_time()
    errors = parse_compiler_errors(output)
    assert time.process_time() - started_at < 0.1
    assert parse_compiler_errors(output.replace("\n", "\r\n")) == errors
    for error in errors:
        assert (error.file is None) == (error.line is None)
        assert error.message
        encode((error, error.normalized_message))


run_fuzzer(check_input, SEEDS)
