"""The native watcher, and on Linux also the macOS watcher over a simulated kernel."""

import math
import os
from contextlib import closing
from functools import partial

import psutil
import pytest
import trio

from oko.io.transcripts import macos
from oko.io.transcripts.watcher import open_watcher
from tests.support.macos.file_events import Stream, simulate_file_events

SIMULATED_MACOS = pytest.param("simulated macOS", marks=pytest.mark.linux)
requires_simulation = pytest.mark.parametrize("platform", [SIMULATED_MACOS], indirect=True)


@pytest.fixture(params=["native", SIMULATED_MACOS])
def platform(request, monkeypatch):
    """Scanning is off, so a test passes only through events."""
    monkeypatch.setattr(macos, "MIN_SCAN_INTERVAL_SECONDS", math.inf)
    if request.param != "native":
        simulate_file_events(partial(monkeypatch.setattr, raising=False))


@pytest.fixture
async def watcher(platform):
    with closing(open_watcher()) as watcher:
        yield watcher
        assert not watcher.has_gaps


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def create_file(path, mtime=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{}\n")
    if mtime:
        os.utime(path, (mtime, mtime))
    return path


async def wait_for_change(watcher, path, *, include_ancestors=False):
    expected_paths = {str(candidate) for candidate in (path, *(path.parents if include_ancestors else ()))}
    with trio.fail_after(30):
        while not expected_paths & await watcher.wait_for_changes():
            pass


async def assert_appends_are_reported(watcher, path):
    """Appends five times, so that pending file creation events cannot satisfy every wait."""
    with path.open("ab", buffering=0) as file:
        for _ in range(5):
            file.write(b"{}\n")
            await wait_for_change(watcher, path)


async def test_a_root_that_is_created_later_is_watched(watcher, tmp_path):
    watcher.add_root(str(tmp_path / "not/yet"))

    transcript = create_file(tmp_path / "not/yet/project/a.jsonl")

    await wait_for_change(watcher, transcript, include_ancestors=True)
    await assert_appends_are_reported(watcher, transcript)


async def test_appends_to_an_open_file_are_reported(watcher, root):
    existing_file = create_file(root / "2027/a.jsonl")
    watcher.add_root(str(root))
    await assert_appends_are_reported(watcher, existing_file)

    await assert_appends_are_reported(watcher, root / "2027/new.jsonl")


async def test_a_root_that_is_a_file_is_watched_across_its_replacement(watcher, root):
    watcher.add_root(str(path := root / "index.jsonl"))

    for _ in range(2):
        create_file(root / "draft").replace(path)
        await wait_for_change(watcher, path)
        await assert_appends_are_reported(watcher, path)


async def test_events_under_a_symlink_include_each_watched_path(watcher, tmp_path):
    (tmp_path / "private/var/root").mkdir(parents=True)
    (tmp_path / "var").symlink_to("private/var")
    roots = [tmp_path / "var/root", tmp_path / "private/var/root"]
    for root in roots:
        watcher.add_root(str(root))

    for index, root in enumerate(roots):
        await wait_for_change(watcher, create_file(root / f"{index}.jsonl"))


@pytest.mark.parametrize("is_linked_first", [True, False])
async def test_a_symlinked_directory_below_a_root_is_watched(watcher, root, tmp_path, is_linked_first):
    (tmp_path / "volume").mkdir()
    if not is_linked_first:
        watcher.add_root(str(root))
    (root / "project").symlink_to(tmp_path / "volume")
    if is_linked_first:
        watcher.add_root(str(root))
    else:
        await wait_for_change(watcher, root / "project")

    await wait_for_change(watcher, create_file(root / "project/a.jsonl"))


async def test_a_root_that_is_replaced_is_watched_again(watcher, root, tmp_path):
    watcher.add_root(str(root))
    root.rename(tmp_path / "backup")
    await wait_for_change(watcher, root)

    await wait_for_change(watcher, create_file(root / "a.jsonl"), include_ancestors=True)

    await wait_for_change(watcher, create_file(root / "b.jsonl"), include_ancestors=True)
    await assert_appends_are_reported(watcher, root / "b.jsonl")


@requires_simulation
async def test_only_the_newest_and_hinted_files_use_descriptors(watcher, root, monkeypatch):
    monkeypatch.setattr(macos, "MAX_WATCHED_FILES", 3)
    paths = [create_file(root / f"{index}.jsonl", mtime=1000 + index) for index in range(10)]

    def list_open_transcripts():
        return {file.path for file in psutil.Process().open_files() if file.path.startswith(str(root))}

    watcher.add_root(str(root))
    assert list_open_transcripts() == set(map(str, paths[7:]))

    watcher.watch_appends(str(paths[0]))
    assert list_open_transcripts() == set(map(str, [paths[0], *paths[8:]]))
    await assert_appends_are_reported(watcher, paths[0])


@requires_simulation
async def test_a_scan_detects_changes_that_have_no_event(platform, root, monkeypatch):
    monkeypatch.setattr(macos, "MAX_WATCHED_FILES", 1)
    monkeypatch.setattr(macos, "MIN_SCAN_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(macos, "_SCAN_INTERVAL_FACTOR", 0)
    monkeypatch.setattr(Stream, "drops_events", True)
    paths = [create_file(root / f"{index}.jsonl", mtime=1000 + index) for index in range(100)]
    with closing(open_watcher()) as watcher:
        watcher.add_root(str(root))

        with paths[0].open("ab", buffering=0) as file:
            file.write(b"{}\n")
            assert await watcher.wait_for_changes() == {str(paths[0])}
        paths[1].unlink()
        await wait_for_change(watcher, paths[1])
        await wait_for_change(watcher, create_file(root / "new/a.jsonl"))


@requires_simulation
async def test_the_watcher_has_gaps_until_its_stream_starts(watcher, root, monkeypatch):
    def fail_stream(*_):
        raise RuntimeError("FSEventStreamStart failed")

    with monkeypatch.context() as patch:
        patch.setattr(Stream, "run", fail_stream)
        watcher.add_root(str(root))
    assert watcher.has_gaps

    watcher.has_gaps = False
    watcher.add_root(str(root))
    await wait_for_change(watcher, create_file(root / "a.jsonl"))
