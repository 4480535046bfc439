import pytest

from oko.core.errors import Refusal
from oko.core.work.project import ProjectSettings
from oko.core.work.team import resolve_member
from oko.io.system.home import Home
from oko.io.work.project_file import parse_settings, read_project, record_trust

CANONICAL_TEXT = (
    'verify = "make test"\ntimeout = "10m"\n\n[agents.lead]\nharness = "claude"\nrole = "supervisor"\n'
)


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        CANONICAL_TEXT.encode("utf-16"),
        CANONICAL_TEXT.replace("verify", "Verify").replace("agents", "Agents").encode(),
        CANONICAL_TEXT.replace("supervisor", "Supervisor").replace("claude", "Claude").encode(),
        CANONICAL_TEXT.replace('"10m"', "600").encode(),
    ],
)
def test_each_file_variant_parses_like_the_canonical_file(content):
    assert parse_settings(content) == parse_settings(CANONICAL_TEXT.encode())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('setup = "a"\nverify = make test', r"line 2, column 10"),
        ('# verify = 1\nsetup = "a"\nverify = ["make"]', "line 3, verify: expected a string"),
        ('\nverfy = "make"', "line 2, verfy: the keys are setup, verify"),
        ('verify = "a\\u0000b"', "line 1, verify: it contains a NUL"),
        ("timeout = 0", "line 1, timeout: .*must be > 0"),
        ("agents = 3", "line 1, agents: "),
        ('[agents.a]\nrole = "supervisor"\n[agents.b]\nrole = "boss"', "line 4, role: expected one of"),
        ('[agents.a]\n[agents.b]\nrole = "executor"', "line 2, agents.b: `supervisor` must name"),
        ('[agents."-x"]', "line 1, agents.-x: a name is"),
    ],
)
def test_a_malformed_file_is_reported_with_its_line_and_cause(text, expected):
    with pytest.raises(ValueError, match=expected):
        parse_settings(text.encode())


def test_a_command_may_contain_an_escaped_nul():
    assert parse_settings(rb"verify = 'printf \x00'").verify == r"printf \x00"


def test_an_executor_defaults_to_the_one_supervisor():
    members = parse_settings(CANONICAL_TEXT.encode() + b'[agents.a]\nrole = "executor"').agents

    assert resolve_member("a", members).supervisor == "lead"


@pytest.mark.parametrize("content", [b'verify = "true" # a comment', b"", None])
def test_any_change_to_a_trusted_file_needs_trust_again(tmp_path, content):
    home, path = Home(str(tmp_path)), tmp_path / ".oko.toml"
    assert read_project(home, str(tmp_path)).require_trust() == ProjectSettings()
    path.write_text('verify = "true"')
    record_trust(home, read_project(home, str(tmp_path)))
    assert read_project(home, str(tmp_path)).require_trust().verify == "true"

    path.unlink() if content is None else path.write_bytes(content)

    with pytest.raises(Refusal, match="since it was trusted"):
        read_project(home, str(tmp_path)).require_trust()
    record_trust(home, read_project(home, str(tmp_path)))
    assert read_project(home, str(tmp_path)).is_trusted
