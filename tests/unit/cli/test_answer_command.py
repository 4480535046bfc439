"""How `oko answer` tells NAME from the decision."""

import pytest

from oko.cli.command_registry import find_command
from oko.cli.commands import answer


@pytest.mark.parametrize(
    ("arguments", "expected_params"),
    [
        ("a allow", {"id": "a", "decision": "allow", "answers": []}),
        ("allow", {"id": "current", "decision": "allow", "answers": []}),
        ("deny --text No", {"id": "current", "decision": "deny", "text": "No"}),
        ("--option 2", {"id": "current", "answers": [{"options": [2]}]}),
        ("a --text Zoë", {"id": "a", "answers": [{"text": "Zoë"}]}),
        ("allow deny", {"id": "allow", "decision": "deny", "answers": []}),
        ("allow --option 1", {"id": "allow", "answers": [{"options": [1]}]}),
    ],
)
def test_name_defaults_to_the_current_agent(monkeypatch, arguments, expected_params):
    requests = []
    monkeypatch.setattr(answer, "resolve_name", lambda _, name: name or "current")
    monkeypatch.setattr(
        answer, "call_operation", lambda args, **params: requests.append(args.params | params)
    )
    monkeypatch.setattr(answer, "print_reply", lambda *_: None)

    answer.answer_agent(find_command(["answer"]).parse_args(arguments.split()))

    assert requests == [expected_params]
