"""pi's saved decisions on project trust. The nearest directory that has one decides."""

import json
from collections.abc import Mapping
from pathlib import Path

from oko.harness.transcripts import resolve_directories


def inherits_trust(cwd: str, source_directory: str, env: Mapping[str, str]) -> bool:
    """Whether no decision applies to `cwd`, and `source_directory` is trusted."""

    def find_decision(directory: Path) -> object:
        values = (decisions.get(str(path)) for path in (directory, *directory.parents))
        return next((value for value in values if value is not None), None)

    try:
        store_path = Path(resolve_directories(env, "PI_CODING_AGENT_DIR", ".pi/agent", "trust.json")[0])
        decisions = json.loads(store_path.read_text(encoding="utf-8-sig"))
        return find_decision(Path(cwd)) is None and find_decision(Path(source_directory)) is True
    except OSError, ValueError, LookupError, AttributeError:
        return False
