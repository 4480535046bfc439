"""`sessions attach`, tested from the user's terminal."""

import pytest

from tests.support.real_clis import needs_real_clis
from tests.support.terminals.attach import attach_window


@needs_real_clis
@pytest.mark.parametrize("harness", ["claude", "pi"])
def test_a_send_succeeds_while_a_small_window_is_attached(oko, clis, harness):
    oko.start("a", harness=harness)
    with attach_window(oko, size=(60, 8)):
        oko.deliver_message("a", "Many words. " * 30)
