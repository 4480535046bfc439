"""Applies each kind of corruption to each store."""

import json
import random
import shutil
import sqlite3
from contextlib import closing

# Maps each store to a read command and a write command.
STORE_CASES = {
    "session-roles.json": ("sessions role list", "sessions role set two supervisor --by operator"),
    "session-role-history.json": (
        "reflection report --since 2020-01-01T00:00:00Z",
        "sessions role clear one",
    ),
    "oko.db": ("defects list", "defects record --title Third"),
    "ledger.db": ("tasks rules --all", "tasks state lead 2 done"),
    "hooks.json": ("hooks uninstall --dry-run", "hooks install"),
    "model.json": ("model show", "model probe"),
}


def overwrite_with_random_bytes(path):
    content = bytearray(path.read_bytes())
    start, size = len(content) // 2 // 4096 * 4096 or len(content) // 2, min(4096, len(content) // 4)
    content[start : start + size] = random.Random(9).randbytes(size)
    path.write_bytes(content)


def set_newer_version(path):
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"version": 99, "novel": True}))
        return
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA user_version = 99" if path.stem == "oko" else "INSERT INTO oko_format VALUES (99)")


def replace_with_foreign_database(path):
    path.unlink()
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("CREATE TABLE recipes (name)")


CORRUPTION_FUNCTIONS = {
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "garbled": overwrite_with_random_bytes,
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "unreadable": lambda path: path.chmod(0),
    "newer": set_newer_version,
    "foreign": replace_with_foreign_database,
    "removed": lambda path: path.unlink(),
}
CORRUPTION_CASES = [
    (store, corruption)
    for store in STORE_CASES
    for corruption in CORRUPTION_FUNCTIONS
    if (store, corruption) != ("model.json", "removed")
]


def get_file_signature(path):
    if not path.exists():
        return None
    stat_result = path.stat()
    return stat_result.st_ino, stat_result.st_mode, stat_result.st_size, stat_result.st_mtime_ns


def check_corrupt_store(fault_home, store, corruption, service=None):
    """`service` is None for no service, or "before" or "after" to start it relative to the corruption."""
    fault_home.reset_home(has_service=service == "before")
    path, (read_command, write_command) = fault_home.state / store, STORE_CASES[store]
    expected_json = fault_home.get_stable_json(read_command)
    CORRUPTION_FUNCTIONS[corruption](path)
    corrupt_signature = get_file_signature(path)
    if service == "after":
        fault_home.run_successfully("up")

    if (read_result := fault_home.run_command(read_command)).returncode == 0:
        assert fault_home.get_stable_json(read_command) == expected_json
    for result in [read_result] * bool(read_result.returncode) + [
        write_result := fault_home.run_command(write_command)
    ]:
        if (store, corruption, service) == (
            "oko.db",
            "unreadable",
            "before",
        ) and write_result.returncode == 0:
            return  # the service already has the file open, and its content is intact
        assert (result.returncode, str(path) in result.stderr) == (1, True), result
        assert corruption != "newer" or "upgrade Oko" in result.stderr
    fault_home.stop_service()
    assert get_file_signature(path) == corrupt_signature

    for store_file in fault_home.state.glob(f"{store}*"):
        store_file.rmdir() if store_file.is_dir() else store_file.unlink()
    shutil.copy(fault_home.directory / "used/.oko" / store, path)
    assert fault_home.get_stable_json(read_command) == expected_json
