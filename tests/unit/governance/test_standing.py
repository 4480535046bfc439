"""Standing, from real git history and real compiler output.

gcc and mypy run in the test. `recorded/` has the output of rustc 1.95 and tsc 7.1, and its sources.
"""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oko.core.governance.compilers import parse_compiler_errors


def test_a_mypy_error_excludes_the_output_of_the_next_tool():
    output = "x.py:1: error: No such name  [name-defined]\nx.c:2:9: error: no\n    2 | int x = nope;\n"

    assert parse_compiler_errors(output) == [("x.py", 1, "No such name [name-defined]"), ("x.c", 2, "no")]


@pytest.mark.parametrize(
    ("preceding_output", "file"),
    [
        ("make: Entering directory '/p'\nmake[1]: Entering directory '/p/a'\n", "/p/a/x.c"),
        ("make[1]: Entering directory '/p/a'\nmake[1]: Leaving directory '/p/a'\n", "x.c"),
        ("make[1]: Entering directory '/p/a'\nmake[1]: Entering directory '/p/ab'\n", None),
        ("ninja: Entering directory `build'\n[1/2] Building\r\x1b[K", "build/x.c"),
        ("2026-01-01T08:00:00.1Z ", None),
        ("web:build: ", None),
    ],
)
def test_a_build_log_error_has_a_path_only_when_the_directory_is_unambiguous(preceding_output, file):
    (error,) = parse_compiler_errors(f"{preceding_output}x.c:1:9: error: no such name\n")

    assert (error.file, error.message) == (file, "no such name")


@pytest.mark.parametrize(
    ("first_output", "second_output", "is_same_error"),
    [
        ("x.rs:2:1: error: unused variable: `a`", "x.rs:2:9: error: unused variable: `b`", False),
        (
            "x.rs:2:1: error: unused variable: `a`",
            "x.rs:2:1: error: unused variable: `a`: help: drop it",
            True,
        ),
        ("x.rs:2:1: error[E0596]: no borrow", "x.rs:2:1: error[E0596]: no borrow: `v` is a reference", True),
        ("x.ts(2,1): error TS2322: Type '{ a: A }'", "x.ts(2,9): error TS2322: Type '{ a: B }'", False),
    ],
)
def test_normalization_distinguishes_two_errors_from_one_error_in_two_formats(
    first_output, second_output, is_same_error
):
    first_error, second_error = parse_compiler_errors(f"{first_output}\n{second_output}")

    assert (first_error.normalized_message == second_error.normalized_message) is is_same_error


@given(
    st.lists(st.sampled_from(["error", ": ", ":", "1", "x.c", " --> ", "(", ",", ")", "\n", "\x1b[", " - "]))
)
def test_parsed_errors_have_both_file_and_line_or_neither(fragments):
    for error in parse_compiler_errors("".join(fragments)):
        assert (error.file is None) == (error.line is None)
        assert "\n" not in error.message
