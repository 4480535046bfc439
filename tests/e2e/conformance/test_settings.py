"""Send, answer and interrupt under different user settings, and with a wrapper that moves them."""

import pytest

from tests.support.capabilities import has_capability
from tests.support.clis import PROFILES
from tests.support.harness.basic_checks import check_send_answer_and_interrupt, start_configured_agent
from tests.support.real_clis import HARNESS_NAMES, needs_real_clis


def iter_cases():
    """Each variant runs on each route. Rebound keys and a wrapper change no screen, and share a launch."""
    for harness in HARNESS_NAMES:
        all_variants = PROFILES[harness].settings_variants
        screen_variants = [variant for variant in all_variants if variant != "keys"]
        for has_channel in (True, False) if has_capability(harness, "Channel") else (False,):
            for variant in screen_variants:
                has_keys = has_channel and "keys" in all_variants and variant == screen_variants[0]
                has_wrapper = variant == screen_variants[-1]
                variants = [variant, *["keys"] * has_keys]
                labels = [
                    harness,
                    "channel" if has_channel else "typed",
                    *variants,
                    *["wrapper"] * has_wrapper,
                ]
                yield pytest.param(harness, has_channel, variants, has_wrapper, id="-".join(labels))


@needs_real_clis
@pytest.mark.parametrize(("harness", "has_channel", "variants", "has_wrapper"), list(iter_cases()))
def test_send_answer_and_interrupt(oko, clis, model, harness, has_channel, variants, has_wrapper):
    profile, directory, wrapper = PROFILES[harness], oko.home / "second-account", None
    for variant in variants:
        clis.merge_settings(profile.settings_variants[variant])
    if has_wrapper:
        value = profile.move_config_directory(oko.home, directory)
        wrapper = ["sh", "-c", f'{profile.root_variable}="{value}" {harness} "$@"; exit $?', "sh"]
    start_configured_agent(oko, harness, has_channel, wrapper)

    check_send_answer_and_interrupt(oko, model, has_channel)

    if has_wrapper:
        assert oko.get_json("sessions", "resume", "a")["transcript"].startswith(f"{directory}/")


@needs_real_clis
@pytest.mark.parametrize(
    "harness", [name for name in HARNESS_NAMES if "keys" in PROFILES[name].settings_variants]
)
@pytest.mark.timeouts(proof=0.5)
def test_a_typed_send_reports_a_rebound_return_key_as_the_cause(oko, clis, harness):
    clis.merge_settings(PROFILES[harness].settings_variants["keys"])
    start_configured_agent(oko, harness, has_channel=False)

    assert "that key is rebound" in oko.send_expecting_failure("a", "Go on.")["cause"]
    assert clis.read_operator_texts(harness) == []
