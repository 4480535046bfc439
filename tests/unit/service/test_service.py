"""`up`, `down`, `status`, the socket, and the unit files."""

import plistlib
import shlex
from itertools import dropwhile

from oko.cli import command_registry
from oko.io.system.home import Home
from oko.io.system.service_units import build_unit


def test_every_command_has_help_with_an_example_that_parses():
    for command in command_registry.list_commands():
        argv = list(dropwhile(lambda word: "=" in word, shlex.split(command.example)))  # skip variables
        assert argv[: 1 + len(command.words)] == ["oko", *command.words]
        assert command.parse_args(argv[1 + len(command.words) :]) is not None
        assert command.summary in " ".join(command.format_help().split())


def test_the_launchd_agent_abandons_its_process_group():
    unit = build_unit(Home("/Users/a b"), {"HOME": "/Users/a b"}, "darwin")

    assert unit.path == "/Users/a b/Library/LaunchAgents/dev.oko.service.plist"
    assert plistlib.loads(unit.content)["AbandonProcessGroup"] is True
