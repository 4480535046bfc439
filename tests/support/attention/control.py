"""Helpers that several test modules share with test_control.py."""

ZERO_DELAY_SETTINGS = {"settleSeconds": 0, "backOffSeconds": 0, "afterResetSeconds": 0}


def list_submitted_records(oko, message_kind):
    records = oko.call("sessions.control_show", limit=100)["typed"]
    return [
        record for record in records if (record["errand"], record["delivery"]) == (message_kind, "submitted")
    ]


def wait_until_typed(oko, message_kind, message_count=1):
    oko.wait_until(
        lambda: len(list_submitted_records(oko, message_kind)) >= message_count,
        f"{message_count} of {message_kind}",
    )


def list_planned_steps(oko):
    return [
        (step["errand"], step["withheld"]) for step in oko.call("sessions.control_run", dryRun=True)["steps"]
    ]


def enable_control(oko, **rate_limits):
    oko.write("declarations/attention.json", {"control": ZERO_DELAY_SETTINGS | rate_limits})
    oko.get_output("sessions", "control", "on")
