"""How the readings of a long message's parts are merged."""

import pytest
from msgspec import convert

from oko.core.ledger.classification import Readings, merge_readings


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (["global_rule"], ("rule", "global")),
        (["order", "global_rule"], ("rule", None)),
        (["other", "defect", "order"], ("order", None)),
    ],
)
def test_a_rule_in_any_part_takes_precedence_and_is_global_only_if_every_part_is(kinds, expected):
    response = convert({"readings": [{"id": 1, "kind": kind} for kind in kinds]}, Readings)

    assert merge_readings(response.readings) == expected
