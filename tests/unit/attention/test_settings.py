"""Loading the config and the declarations: encodings, line endings, key case and invalid values."""

import json

import pytest

from oko.core.errors import Refusal
from oko.io.storage.attention_files import load_attention_declaration
from oko.io.storage.config import load_config
from oko.io.system.home import Home

CONFIG_TEXT = 'supervisorsAnswer = true\n\n[harness.claude]\nroots = ["~/zażółć"]\n'
OVERRIDE_JSON = json.dumps({"stalledCall": {"floor": 120}, "signs": ["looping", "stalled call"]}, indent=2)


@pytest.fixture
def load_settings(tmp_path):
    (tmp_path / ".oko/declarations").mkdir(parents=True)

    def load_settings(name, text, encoding="utf-8"):
        (tmp_path / ".oko" / name).write_bytes(text.encode(encoding))
        return (load_config if name == "config.toml" else load_attention_declaration)(Home(str(tmp_path)))

    return load_settings


def test_a_config_loads_identically_across_encodings_line_endings_and_key_case(load_settings):
    expected_config = load_settings("config.toml", CONFIG_TEXT)
    assert (expected_config.supervisors_answer, expected_config.get_harness_config("claude").roots) == (
        True,
        ("~/zażółć",),
    )
    assert load_settings("config.toml", CONFIG_TEXT.replace("\n", "\r\n"), "utf-8-sig") == expected_config
    recased_config = 'supervisors_answer = true\n[Harness.Claude]\nROOTS = ["~/zażółć"]'
    assert load_settings("config.toml", recased_config) == expected_config
    assert not load_settings("config.toml", "").supervisors_answer
    assert (
        load_settings("config.toml", CONFIG_TEXT, "utf-16")
        == load_settings("config.toml", CONFIG_TEXT.replace("\n", "\r"))
        == expected_config
    )
    for encoding in ("cp1250", "utf-16-le"):
        with pytest.raises(Refusal, match="not saved as UTF-8"):
            load_settings("config.toml", CONFIG_TEXT, encoding)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[harness.cluade]\nroots = []", "the harness is one of"),
        ("notify = []\nNotify = []", "'notify' appears twice"),
        ('[harness.pi]\nroots = ["\\u0000"]', "NUL"),
        ("notify = " + "[" * 5000, "recursion"),
    ],
    ids=["harness", "twice", "nul", "deep"],
)
def test_an_invalid_config_is_refused(load_settings, text, cause):
    with pytest.raises(Refusal, match=cause):
        load_settings("config.toml", text)


def test_a_declaration_loads_identically_across_encodings_line_endings_and_key_case(load_settings):
    name = "declarations/attention.json"
    expected_settings = load_settings(name, OVERRIDE_JSON)
    assert (expected_settings.stalled_call.floor, expected_settings.signs[0].actions["terminal"]) == (
        120,
        "Tell it to change its approach",
    )
    for encoding in ("utf-8-sig", "utf-16"):
        assert load_settings(name, OVERRIDE_JSON.replace("\n", "\r\n"), encoding) == expected_settings
    assert (
        load_settings(name, OVERRIDE_JSON.upper())
        == load_settings(name, OVERRIDE_JSON.replace("dC", "d_c"))
        == expected_settings
    )
    assert load_settings(name, '{"stalledCall": {"floor": "30s"}}') == load_settings(
        name, '{"stalledCall": {"floor": 30}}'
    )
    assert load_settings(name, "") == load_settings(name, "\r\n", "utf-8-sig") == load_settings(name, "{}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"control": {"settleSeconds": NaN}}', "NaN is not a number"),
        ('{"liveHours": Infinity}', "Infinity is not a number"),
        ('{"progressHours": 1' + "0" * 400 + "}", "is not a number of at most"),
        ('{"liveHours": 1, "livehours": 2}', "'liveHours' appears twice"),
        ('{"signs": ["looping", "Looping"]}', "'looping' appears twice"),
        ('{"signs": [7]}', "each sign is a name"),
        ('{"stalledCall": {"floor": 0}}', r"the floor must be above 0.*\.stalledCall"),
        ('{"liveHours": 0}', "'liveHours' must be > 0"),
        ('{"control": {"backOffSeconds": "99999999d"}}', "is too long"),
        ("null", "must be a JSON object"),
        ("[" * 100_000, "recursion|Stack overflow"),
    ],
    ids=range(11),
)
def test_an_invalid_declaration_is_refused(load_settings, text, cause):
    with pytest.raises(Refusal, match=cause):
        load_settings("declarations/attention.json", text)
