"""A skill's name, a prompt template and a keyword in a message are not expanded, on the real CLIs."""

import pytest

from tests.support.real_clis import needs_real_clis

SKILL_TEXT = "---\nname: deploy\ndescription: Deploys.\n---\nEXPANDED\n"
PROJECT_FILES = {
    "codex": {".codex/skills/deploy/SKILL.md": SKILL_TEXT},
    "omp": {
        ".omp/agent/skills/deploy/SKILL.md": SKILL_TEXT,
        ".omp/agent/prompts/ship.md": "---\ndescription: x\n---\nEXPANDED",
    },
    "pi": {".pi/agent/skills/deploy/SKILL.md": SKILL_TEXT, ".pi/agent/prompts/ship.md": "EXPANDED"},
    "claude": {},
}
MENTION_TEXTS = {
    "codex": ["Then $deploy it to $HOME, as [@ann](https://example.com/ann) said."],
    "omp": ["/skill:deploy it", "/ship", "Then orchestrate it."],
    "pi": ["/skill:deploy it", "/ship"],
    "claude": ["Then ultracode it."],
}
EXPANSION_MARKERS = ("EXPANDED", "orchestration request", "opting this turn into")


def start_with_skill(oko, clis, harness):
    for name, content in PROJECT_FILES[harness].items():
        (clis.home / name).parent.mkdir(parents=True, exist_ok=True)
        (clis.home / name).write_text(content)
    oko.start("a", harness=harness)


@needs_real_clis
@pytest.mark.parametrize("harness", MENTION_TEXTS)
def test_the_channel_delivers_text_without_expansion(oko, clis, model, harness):
    start_with_skill(oko, clis, harness)

    for text in MENTION_TEXTS[harness]:
        oko.deliver_message("a", text)
        oko.wait_until_idle("a")

    requests = str([request.body for request in model.requests])
    assert [marker for marker in EXPANSION_MARKERS if marker in requests] == []
    assert clis.read_operator_texts(harness) == MENTION_TEXTS[harness]


@needs_real_clis
def test_codex_is_not_sent_a_link_to_a_skill(oko, clis):
    start_with_skill(oko, clis, "codex")

    row = oko.send_expecting_failure("a", f"See [$deploy]({clis.home}/.codex/skills/deploy/SKILL.md).")

    assert row["delivery"] == "refused"
    assert "[$deploy](" in row["cause"]


@needs_real_clis
@pytest.mark.parametrize(
    ("harness", "word"), [("codex", "$deploy"), ("omp", "orchestrate"), ("claude", "ultracode")]
)
def test_a_draft_that_would_expand_is_refused(oko, clis, harness, word):
    start_with_skill(oko, clis, harness)

    refusal = oko.run_expecting_error("sessions", "send", "a", "--text", MENTION_TEXTS[harness][-1])

    assert f"would take {word} in it" in refusal
