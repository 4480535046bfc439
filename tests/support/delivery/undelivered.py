"""Helpers that several test modules share with test_undelivered.py."""

import shlex

STOPPED_SIGN = "stopped with open work"


def run_printed_command(oko, command):
    return oko.get_output(*shlex.split(command)[1:])
