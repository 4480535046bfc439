"""Invariants of the ledger that hold for any input."""

import json
from urllib.parse import quote

from hypothesis import example, given
from hypothesis import strategies as st

from oko.core.errors import Refusal
from oko.core.ledger.classification import MAX_BATCH_MESSAGES, split_into_batches, split_into_parts
from oko.core.ledger.hook_context import HookContext
from oko.core.ledger.records import LedgerMessage, MessageKind, Rule, build_reading, renumber_readings
from oko.core.ledger.tasks import OpenTask, group_by_holder
from oko.harness import get_harness
from oko.io.ledger.address import DatabaseUrl
from oko.io.storage.hook_installer import build_hook_command

SHORT_TEXTS = st.text(min_size=1, max_size=30)


@given(
    st.lists(st.tuples(SHORT_TEXTS, st.integers(1, 400)), max_size=40), st.sampled_from(["claude", "codex"])
)
def test_hook_context_fits_the_limit_and_each_rule_is_complete_or_counted_as_omitted(shapes, harness):
    hooks = get_harness(harness).hooks
    rules = [
        Rule("s", index, None, f"<rule {index}>{text * repeat_count}", "model", "/a")
        for index, (text, repeat_count) in enumerate(shapes)
    ]

    text = HookContext(rules=rules, recorder="s").render_text(hooks.max_context_size, hooks.measure_text)

    included_rules = [rule for rule in rules if f"<rule {rule.number}>" in text]
    assert hooks.measure_text(text) <= hooks.max_context_size
    assert all(rule.text in text for rule in included_rules)
    assert (f"room: {len(rules) - len(included_rules)} of the {len(rules)} rules" in text) == (
        included_rules != rules
    )


@given(
    st.lists(st.tuples(SHORT_TEXTS, st.integers(1, 900)), max_size=20), st.sampled_from(["claude", "codex"])
)
def test_each_part_fits_the_limit_and_together_they_hold_each_rule_or_name_the_file(shapes, harness):
    hooks = get_harness(harness).hooks
    rules = [
        Rule("s", index, None, f"<rule {index}>{text * repeat_count}", "model", "/a")
        for index, (text, repeat_count) in enumerate(shapes)
    ]
    context = HookContext(rules=rules, overflow_path="/all.md")

    parts = context.render_parts(hooks.max_context_size, hooks.part_count, hooks.measure_text)

    assert len(parts) <= hooks.part_count
    assert all(hooks.measure_text(part) <= hooks.max_context_size for part in parts)
    text = parts[0] + "".join(part.partition("\n")[2] for part in parts[1:])
    assert all(rule.text in text for rule in rules) != ("/all.md" in text)
    assert all(rule.text in context.render_complete_text() for rule in rules)


def test_the_single_hook_of_an_earlier_version_becomes_the_first_part():
    hooks, command = get_harness("claude").hooks, build_hook_command("claude")
    old_groups = [{"hooks": [{"type": "command", "command": " ".join(command)}]}]
    old_content = json.dumps({"hooks": {"SessionStart": old_groups}})

    assert json.loads(hooks.add_hooks(old_content, command)) == json.loads(hooks.add_hooks(None, command))


def test_truncation_retains_the_nearest_and_then_the_newest_rules():
    rules = [
        Rule("s", index, None, f"<{index}>" + "." * 3500, "model", "/a" if index else "/near")
        for index in range(4)
    ]
    text = HookContext(rules=rules, is_local=lambda rule: rule.cwd == "/near").render_text(9000, len)
    assert [index for index in range(4) if f"<{index}>" in text] == [0, 3]


@given(
    st.lists(st.sampled_from(["SECRET", *":/@?&=#%[], é", "a=b", "%41"]), min_size=1).map("".join),
    st.sampled_from(
        ["postgresql://u:{}@db:5432/x", "postgres://db/x?password={}", "mysql://u:{}@db", "password={}"]
    ),
)
def test_an_encoded_password_is_decoded_and_no_password_is_displayed(password, url_template):
    encodings = [quote(password, safe="")] + [password] * url_template.startswith("postgresql")
    for encoded_text in encodings:
        try:
            url = DatabaseUrl(url_template.format(encoded_text))
        except Refusal as refusal:
            assert "SECRET" not in str(refusal)  # noqa: PT017
        else:
            assert "SECRET" not in f"{url} {url.base_url} {url.upload_notice}"
            assert encoded_text != encodings[0] or url.options["password"] == password


@given(st.lists(st.sampled_from("abc")), st.lists(st.sampled_from("abcd")))
def test_reconciling_matches_readings_by_text_and_retains_as_many_as_possible(old_texts, new_texts):
    stored_messages = {
        index: LedgerMessage("s", index, f"t{index}", text) for index, text in enumerate(old_texts, 1)
    }
    live_messages = [LedgerMessage("s", index, f"t{index}", text) for index, text in enumerate(new_texts, 1)]

    retained_readings, orphaned_readings = renumber_readings(
        [build_reading(message, MessageKind.RULE, "model", "") for message in stored_messages.values()],
        stored_messages,
        live_messages,
    )

    assert all(new_texts[reading.number - 1] == reading.title for reading in retained_readings)
    assert (
        len({reading.number for reading in retained_readings})
        == len(retained_readings)
        == sum(min(old_texts.count(character), new_texts.count(character)) for character in "abc")
    )
    assert len(retained_readings) + len(orphaned_readings) == len(old_texts)


@given(st.dictionaries(st.sampled_from("abcd"), st.sampled_from("abcde")))
def test_each_task_has_one_holder_even_if_continuations_form_a_cycle(successor_by_session):
    tasks = [OpenTask(session, 1, "") for session in "abcde"]
    grouped_tasks = [
        task
        for holder_tasks in group_by_holder(tasks, successor_by_session).values()
        for task in holder_tasks
    ]
    assert sorted(grouped_tasks, key=lambda open_task: open_task.session) == tasks


@given(st.lists(st.integers(1, 30_000).map("x".__mul__), max_size=100))
def test_batches_preserve_every_message(texts):
    batches = list(split_into_batches(texts))
    assert [text for batch in batches for text in batch] == texts
    assert all(0 < len(batch) <= MAX_BATCH_MESSAGES for batch in batches)


@example(300_000, 300_000, 500)
@given(st.integers(0, 50_000), st.integers(0, 50_000), st.integers(1, 500))
def test_every_sentence_of_a_long_message_is_complete_in_a_bounded_part(prefix_length, suffix_length, length):
    parts = split_into_parts(f"<{'a' * prefix_length}{'R' * length}{'b' * suffix_length}>")
    assert any("R" * length in part for part in parts)
    assert all(len(part) <= 12_000 and part[0] + part[-1] == "<>" for part in parts)


@given(
    st.dictionaries(
        SHORT_TEXTS.filter("hooks".__ne__), st.none() | st.integers() | SHORT_TEXTS | st.lists(SHORT_TEXTS)
    )
)
def test_removing_a_hook_restores_the_user_settings(settings):
    hooks = get_harness("claude").hooks
    assert (
        json.loads(hooks.remove_hooks(hooks.add_hooks(json.dumps(settings), build_hook_command("claude"))))
        == settings
    )


def test_a_repeated_rule_follows_the_rule_that_it_overrides():
    rules = [
        Rule("s", index, None, text, "model", "/a")
        for index, text in enumerate(["<tabs>", "<spaces>", "<tabs>"])
    ]
    text = HookContext(rules=rules).render_text(9000, len)
    assert (text.count("<tabs>"), text.index("<spaces>") < text.index("<tabs>")) == (1, True)
