"""The Usage page."""

import time

from playwright.sync_api import expect

from tests.support.dashboard.views import INJECTED_MARKUP, activate_by_keyboard, check_view
from tests.support.transcripts.usage import add_claude_response, add_token_count
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter

DAY_SECONDS = 86400
PRICES = """[models."priced-*"]
input = 10
output = 10
"""


def test_cost_is_charted_by_period_and_a_live_session_shows_its_context_and_limits(oko, tab):
    oko.write("config.toml", PRICES)
    now = time.time()
    for age_days, model, input_tokens in (
        (20, "priced-large", 400_000),
        (3, "priced-large", 100_000),
        (2, INJECTED_MARKUP, 5000),
    ):
        writer = ClaudeWriter(oko.home, now=now - age_days * DAY_SECONDS).add_user_message("Go on")
        add_claude_response(writer, f"m{age_days}", model=model, input_tokens=input_tokens).save()
    codex = CodexWriter(oko.home, now=now - 60).add_user_message("Tidy the stylesheet")
    limits = {"primary": {"used_percent": 80, "window_minutes": 300, "resets_at": now + 3600}}
    codex.record("turn_context", model="priced-small")
    add_token_count(codex, 50_000, context_window=200_000, rate_limits=limits).save()
    oko.start("lead")
    tab.open(oko, "/usage")

    totals = tab.locator(".usage-totals")
    expect(totals).to_contain_text("$5.50+ cost")
    expect(totals).to_contain_text(f"No price is known for {INJECTED_MARKUP}")
    expect(tab.locator(".lead")).to_contain_text("estimate at list prices")
    model_costs = tab.get_by_role("table", name="Cost by model").locator("td:last-child")
    expect(model_costs).to_have_text(["$5.00", "$0.50", "unknown"])
    expect(tab.get_by_role("table", name="Cost by work item")).to_contain_text("No work item")
    expect(tab.locator(".day-cost")).to_have_count(3)
    expect(tab.locator(".unknown-cost")).to_have_count(1)
    expect(tab.locator("main :is(img, b)")).to_have_count(0)
    sessions = tab.get_region("Context and limits").get_by_role("listitem")
    for text in ("Context 25%", "5h limit 80%", "Resets", "min ago"):
        expect(sessions.filter(has_text="codex")).to_contain_text(text)
    expect(sessions.filter(has_text="lead")).to_contain_text("Limits unknown")
    check_view(tab)

    activate_by_keyboard(tab, tab.get_button("7 days"))
    expect(totals).to_contain_text("$1.50+ cost")
    activate_by_keyboard(tab, tab.get_by_text("Table", exact=True))
    day_costs = tab.get_by_role("table", name="Cost by day").locator("td:last-child")
    expect(day_costs).to_have_text(["$0.50", "unknown", "$1.00"])
