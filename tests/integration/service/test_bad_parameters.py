"""Every method, with bad values. `python -m fuzz.methods` makes all of these calls."""

import random

from tests.support.invalid_parameters import create_referenced_records, generate_invalid_calls


def test_a_wrong_type_is_refused_by_field_name_and_a_boundary_value_causes_no_internal_error(oko):
    create_referenced_records(oko)
    calls = list(generate_invalid_calls())
    wrong_type_calls = [item for item in calls if item.is_wrong_type]
    slow_methods = ("sessions.start", "sessions.wait", "sessions.watch")
    boundary_value_calls = [
        item for item in calls if not item.is_wrong_type and item.method not in slow_methods
    ]
    regression_calls = [
        item
        for item in boundary_value_calls
        if item.field in ("here", "cwd") and item.method.startswith("hooks.")
    ]
    sample = random.Random(1).sample

    sampled_calls = sample(wrong_type_calls, 500) + sample(boundary_value_calls, 100) + regression_calls
    errors = [error for call in sampled_calls if (error := call.find_fault(oko))]

    assert errors == []
    assert [item for item in oko.call("service.status")["actors"] if item["restarts"]] == []
