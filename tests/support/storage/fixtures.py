import tempfile
from pathlib import Path

import pytest

from tests.support.storage.fault_injection import FaultInjectionHome


@pytest.fixture(scope="session")
def fault_home():
    with (
        tempfile.TemporaryDirectory(prefix="oko-") as directory,
        FaultInjectionHome(Path(directory).resolve()) as fault_home,
    ):
        yield fault_home
