import pytest

from oko.core.errors import Refusal
from oko.io.system.timeouts import Timeouts


@pytest.mark.parametrize("text", ["paste=90,role_lock=0.5", " Paste = 1m30s , role-lock=500ms,"])
def test_the_variable_overrides_only_the_timeouts_that_it_names(monkeypatch, text):
    monkeypatch.setenv("OKO_TIMEOUTS", text)

    assert (Timeouts.paste, Timeouts.role_lock, Timeouts.proof) == (90, 0.5, 2)


@pytest.mark.parametrize(
    "item", ["past=5", "paste", "paste=soon", "paste=0", "paste=-1", "paste=1h", "paste=nan"]
)
def test_an_invalid_item_is_refused_by_name(monkeypatch, item):
    monkeypatch.setenv("OKO_TIMEOUTS", f"proof=3,{item}")

    with pytest.raises(Refusal, match=f"OKO_TIMEOUTS has the invalid item '{item}'"):
        _ = Timeouts.proof
