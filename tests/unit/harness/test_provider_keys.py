"""The variables that a harness needs as a provider's key."""

import pytest

from oko.harness.provider_keys import is_provider_variable


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("OPENAI_API_KEY", True),
        ("OPENROUTER_API_KEY", True),
        ("CONFIGURED_KEY", True),
        ("ARGUMENT_KEY", True),
        ("JUDGE_API_KEY", False),
        ("BRAMA_TOKEN", False),
        ("KEY", False),
    ],
)
def test_a_variable_is_built_in_or_named_by_a_harness_configuration(tmp_path, name, expected):
    (tmp_path / "config.toml").write_text('[model_providers.own]\nenv_key = "CONFIGURED_KEY"\n')
    env = {"HOME": str(tmp_path), "CODEX_HOME": str(tmp_path)}

    assert (
        is_provider_variable(name, env, ["codex", "-c", "model_providers.x.env_key=ARGUMENT_KEY"]) is expected
    )
