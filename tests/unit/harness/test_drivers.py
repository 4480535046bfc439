"""How the drivers handle arguments, messages and the real CLIs' screens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oko.core.delivery.state import COMMAND_ESCAPE_PREFIX, sanitize_text
from oko.core.errors import Refusal
from oko.harness import get_harness, load_harnesses
from oko.harness.driver import PASTE_END, PASTE_START, Binding, LaunchRequest

parametrize_harnesses = pytest.mark.parametrize("harness", ["claude", "codex", "omp", "pi"])
text_fragments = st.lists(
    st.sampled_from(["\x1b[201~", "\r", "\n", "/", "!", " ", "a.png", "x" * 400, "é"]) | st.text(max_size=5)
)


def build_launch_args(harness, *args, **options):
    request = LaunchRequest(cwd="/", terminal_directory="/scratch", env={}, args=args, **options)
    return list(get_harness(harness).driver.build_launch_plan(request).args)


@pytest.mark.parametrize("harness", load_harnesses())
@given(text_fragments)
def test_a_paste_contains_the_text_and_no_control_key(harness, fragments):
    driver, text = get_harness(harness).driver, sanitize_text("".join(fragments) + " .")

    pastes = driver.encode_paste(text).split(PASTE_END)

    assert pastes.pop() == b""
    assert all(paste.startswith(PASTE_START) for paste in pastes)
    pasted_text = b"".join(paste.removeprefix(PASTE_START) for paste in pastes).decode()
    assert (
        driver.normalize_for_transcript(pasted_text).strip() == driver.normalize_for_transcript(text).strip()
    )
    assert not {"\x1b", "\r"}.intersection(pasted_text)
    assert not driver.is_command_text(COMMAND_ESCAPE_PREFIX + text)


@parametrize_harnesses
def test_resume_arguments_replace_the_session_of_the_previous_launch(harness):
    previous_args = (
        ["resume", "old"]
        if harness == "codex"
        else ["--continue", "--session" if harness == "pi" else "--resume", "old"]
    )

    args = build_launch_args(
        harness, *previous_args, "--model", "one", model="two", resume=Binding("new", "/new")
    )

    assert {"old", "--continue", "one"}.isdisjoint(args)
    assert "two" in args
    assert len({"new", "/new"}.intersection(args)) == 1


@pytest.mark.parametrize(
    ("harness", "settings", "prompt", "dropped_arguments"),
    [
        ("claude", "--permission-mode plan --verbose", "plan", ""),
        ("claude", "--add-dir a b --model=x", "go", ""),
        ("codex", "-s read-only --search", "go -i a.png b.png", ""),
        ("codex", "-c a=b", "go", "fork 123"),
        ("omp", "--thinking high --no-lsp", "@notes.md go", ""),
        ("pi", "-e x.js --offline", "@notes.md go on", ""),
    ],
)
def test_split_prompt_separates_the_prompt_from_the_settings(harness, settings, prompt, dropped_arguments):
    syntax = get_harness(harness).driver.argument_syntax

    assert syntax.split_prompt(f"{dropped_arguments} {settings} {prompt}".split()) == (
        settings.split(),
        prompt.split(),
    )
    assert syntax.split_prompt([*settings.split(), "--", "--words"]) == (settings.split(), ["--words"])


@parametrize_harnesses
def test_arguments_under_which_no_session_runs_in_the_terminal_are_refused(harness):
    with pytest.raises(Refusal, match="runs no session in this terminal"):
        build_launch_args(harness, "exec" if harness == "codex" else "--print")
