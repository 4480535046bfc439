"""A push's wording, its settings, and the causes of its failures."""

import json
import traceback

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from oko.core.errors import Refusal
from oko.core.inbox.items import InboxItem, InboxKind
from oko.core.inbox.push import PushMessage, format_push, neutralize_markup
from oko.io.push import sender
from oko.io.push.sender import PushSender
from oko.io.push.worker import classify_failure
from oko.io.storage.config import load_config
from oko.io.system.home import Home
from tests.support.push_server import SECRET, run_push_server

URL = f"ntfy://{SECRET}"
SESSION = "0a1b2c3d-0000-4000-8000-000000000000"
ITEM = InboxItem(
    id="8e58926468",
    kind=InboxKind.PERMISSION,
    session=SESSION,
    name="my_lexer",
    at="",
    summary="Bash: rm <b>x</b>",
    command="oko answer",
    detail="detail",
    title="title",
    cwd="/cwd",
)


@pytest.fixture
def write_config(tmp_path):
    def write_text(text):
        (home := Home(str(tmp_path))).ensure_directory()
        (tmp_path / ".oko" / "config.toml").write_text(text)
        return home

    return write_text


def test_a_push_holds_the_name_and_the_kind_and_optionally_the_summary():
    assert format_push([ITEM], bool) == PushMessage("Oko", "my_lexer asks for permission")
    assert format_push([evolve(ITEM, name=None)], bool).body == "Session 0a1b2c3d asks for permission"
    body = format_push([ITEM], bool, include_summary=True).body
    assert body == "my_lexer asks for permission: Bash: rm ＜b＞x＜/b＞"


@given(st.text(st.characters() | st.sampled_from("<!@_*[]():/`\n\u202e")))
def test_neutralized_text_is_one_line_with_no_markup_mention_or_link(text):
    line = neutralize_markup(text)
    assert line.isprintable()
    assert not set(line) & set("<>[]@*`\\&")
    assert not any(marker in f" {line} " for marker in (":/", " _", "_ ", "__"))


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (f'notifyUrls = "{URL}"', "must be a list"),
        (f'notifyUrls = [["{URL}"]]', r"notifyUrls\[0\]"),
        (f'notify_urls = ["{URL}", "{SECRET}"]', r"notifyUrls\[1\]"),
        (f'notifyUrls = ["{URL}\\n"]', "one-line"),
        (f'notifyUrls = ["{URL}", "{URL}"]', "duplicate"),
        (f'notifyUrls = ["{URL}{"x" * 4096}"]', "longer than 4096"),
        (f"notifyUrls = {json.dumps([f'{URL}{index}' for index in range(11)])}", "limit is 10"),
        (f'notifyUrls = ["{URL}', "Unterminated"),
        (f'notifyUrl = ["{URL}"]', "notifyUrl"),
        (f'notify = "{URL}"', "expected a list"),
        (f'notify = ["{URL}"]', "belongs in `notifyUrls`"),
        (f'[keys]\nnotifyUrls = "{URL}"', "expected a list"),
        (f'"{URL}" = true', "ntfy://"),
    ],
)
def test_an_invalid_setting_is_refused_without_its_secret(write_config, text, expected_error):
    with pytest.raises(Refusal, match=expected_error) as refusal:
        load_config(write_config(text))
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_valid_settings_load_and_their_repr_has_no_url(write_config):
    config = load_config(write_config(f'notifyUrls = ["{URL}"]'))
    assert config.notify_urls == (URL,)
    assert SECRET not in repr(config)


def test_the_status_says_how_to_install_apprise(write_config, monkeypatch):
    monkeypatch.setattr(sender, "find_spec", lambda _: None)
    assert PushSender(write_config("")).get_status() is None
    [problem] = PushSender(write_config(f'notifyUrls = ["{URL}"]')).get_status().problems
    assert "'.[push]'" in problem


@pytest.mark.parametrize(("mode", "problem_count"), [(0o644, 1), (0o600, 0)])
def test_the_status_names_a_file_that_other_users_can_read(
    write_config, tmp_path, monkeypatch, mode, problem_count
):
    push_sender = PushSender(write_config(f'notifyUrls = ["{URL}"]'))
    (tmp_path / ".oko" / "config.toml").chmod(mode)
    assert push_sender.get_status().problems == []  # the directory is private
    (tmp_path / ".oko").chmod(0o755)
    monkeypatch.setattr(sender.Path, "parents", property(lambda path: [path.parent]))  # `tmp_path` is private
    assert ["chmod 600" in problem for problem in push_sender.get_status().problems] == [True] * problem_count


@pytest.mark.parametrize(
    ("log_message", "expected_cause"),
    [
        (f"Failed to send to {SECRET}: error=429.", "the server replied with HTTP status 429"),
        (
            f"Socket Exception: {SECRET} SSLError(CERTIFICATE_VERIFY_FAILED)",
            "the server's TLS certificate is not trusted",
        ),
        (f"JSON Payload: {SECRET} timed out", "the service did not accept the push"),
    ],
)
def test_a_cause_quotes_no_log_message(log_message, expected_cause):
    assert classify_failure([log_message]) == expected_cause


async def test_a_hung_url_ends_at_the_timeout(monkeypatch):
    monkeypatch.setenv("OKO_TIMEOUTS", "push=0.3")
    with run_push_server() as server:
        cause = await sender.run_worker(server.build_url("hang"), PushMessage("Oko", "text"))
    assert cause == "no result within 0.3 s"


def test_with_a_public_origin_each_line_is_followed_by_the_link_to_its_item():
    message = format_push([evolve(ITEM, id="8e_5 /@dev.")], bool, public_origin="https://oko.example")

    assert message.body.splitlines() == [
        "my_lexer asks for permission",
        "https://oko.example/#/inbox/8e%5F5%20%2F%40dev%2E",
    ]
