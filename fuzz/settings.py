"""The config and the two declarations. The first byte selects the file; what loads must be usable."""

from contextlib import suppress
from pathlib import Path

import oko
from fuzz import WORK_DIRECTORY
from fuzz.engine import run_fuzzer
from oko.core.attention.progress import compute_repair_norm
from oko.core.control.rate_limits import ControlHistoryEntry, check_back_off, check_hourly_cap
from oko.core.errors import Refusal
from oko.core.governance.standing import StandingLevels
from oko.core.times import format_time
from oko.io.storage.attention_files import load_attention_declaration
from oko.io.storage.codec import encode
from oko.io.storage.config import load_config
from oko.io.storage.declarations import load_declaration
from oko.io.system.home import Home

NOW = 1_767_254_400.0
HOME = Home(str(WORK_DIRECTORY))
PACKAGED_DECLARATIONS = Path(oko.__file__).with_name("declarations")


def load_and_use_attention() -> object:
    declaration = load_attention_declaration(HOME)
    format_time(NOW - 3600 * declaration.activity_hours)
    compute_repair_norm(range(9), declaration.repair_norm)
    check_back_off([ControlHistoryEntry("", NOW)] * 64, [0.0], declaration.control, NOW)
    check_hourly_cap([NOW], declaration.control, NOW)
    return declaration


FILES = [
    (HOME.get_path("config.toml"), lambda: load_config(HOME)),
    (f"{HOME.ensure_directory('declarations')}/attention.json", load_and_use_attention),
    (
        f"{HOME.ensure_directory('declarations')}/standing.json",
        lambda: load_declaration(HOME, "standing.json", StandingLevels),
    ),
]


def check_input(data: bytes) -> None:
    if data:
        path, load = FILES[data[0] % 3]
        Path(path).write_bytes(data[1:])
        with suppress(Refusal):
            encode(load())


run_fuzzer(
    check_input,
    seeds=[
        b'\0supervisorsAnswer = true\nnotify = ["a"]\n[harness.claude]\ncommand = ["c"]\nroots = ["~/r"]\n',
        b'\1{"stalledCall": {"floor": 1e1}, "repairNorm": {"percentile": 5e-324}, "signs": ["looping"]}',
        b'\1{"control": {"backOffSeconds": 1e9, "mostInARow": 99}, "signs": [{"sign": "x", "actions": {}}]}',
        b"\2" + (PACKAGED_DECLARATIONS / "standing.json").read_bytes(),
    ],
)
