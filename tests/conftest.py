import os
import signal
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

from oko.io.system.timeouts import TIMEOUT_NAMES
from tests.support.fork_server import ForkServer
from tests.support.model_server import ModelServer
from tests.support.oko import Oko
from tests.support.real_clis import RealClis

pytest_plugins = ["tests.support.work"] + [
    f"tests.support.{area}.fixtures"
    for area in ("attention", "client", "dashboard", "governance", "hosts", "ledger", "storage")
]

LONG_TIMEOUTS = dict.fromkeys(TIMEOUT_NAMES, 20) | {"agent_start": 100, "discard": 100}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A background job inherits SIGINT as ignored, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def temporary_home(tmp_path, monkeypatch):
    """Code that runs inside the test's own process gets no real home, and none of the user's variables."""
    for name in os.environ.keys() - {"PATH", "CI", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(scope="session")
def fork_server(pytestconfig):
    with nullcontext() if pytestconfig.option.no_fork else ForkServer({"LANG": "C.UTF-8"}) as server:
        yield server


def format_timeouts(marker):
    """Every timeout is long, so that a slow machine reaches none, except those that `marker` sets."""
    timeouts = LONG_TIMEOUTS | (marker.kwargs if marker else {})
    return ",".join(f"{name}={seconds}" for name, seconds in timeouts.items())


@pytest.fixture
def oko(fork_server, request):
    """The `oko` command, in a home of its own."""
    with (
        tempfile.TemporaryDirectory(prefix="oko-") as directory,
        Oko(Path(directory).resolve(), fork_server=fork_server) as oko,
    ):
        oko.env["OKO_TIMEOUTS"] = format_timeouts(request.node.get_closest_marker("timeouts"))
        yield oko


@pytest.fixture
def model():
    with ModelServer() as model:
        yield model


@pytest.fixture
def clis(oko, model, request):
    """Gives `oko` the real CLIs, which talk to `model`."""
    clis = RealClis(oko.home, oko.project, model.url)
    if not request.node.get_closest_marker("npm_build"):
        clis.reduce_startup_cost()
    return oko.use_clis(clis)


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="run every command as the installed program")


def pytest_collection_modifyitems(config, items):
    """Deselects, because in CI a skipped test is a failure on every platform."""
    if sys.platform != "linux":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("linux")])
        items[:] = [item for item in items if not item.get_closest_marker("linux")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and "CI" in os.environ:
        report.outcome, report.longrepr = "failed", f"CI runs every test: {report.longrepr[-1]}"
    return report
