"""The default title is the first typed prompt, without text added by a harness or by Oko."""

import json

from tests.support.transcripts.readers import list_agents_by_session


def test_a_custom_standing_opening_is_not_in_the_title(oko):
    level = {"level": "any", "atLeast": None, "opening": "Score: {standing}.\n\nTake care."}
    oko.write("declarations/standing.json", json.dumps({"levels": [level]}))
    oko.start("lead", "--role", "supervisor")
    session = oko.start("worker", "--supervisor", "lead")["session"]

    oko.send("worker", "Fix the lexer.", "--defect", "new")

    assert oko.read_demo_texts(session)[0].startswith("Score: 0.")
    assert list_agents_by_session(oko)[session]["title"] == "Fix the lexer."
