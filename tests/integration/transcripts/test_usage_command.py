"""`oko usage`, and the cost and context on each agent's row."""

import psutil
import pytest

from tests.support.transcripts.readers import get_recent_timestamp, list_agents_by_session
from tests.support.transcripts.usage import add_claude_response, add_token_count
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter


def test_usage_reports_costs_unpriced_models_and_limits(oko):
    claude = ClaudeWriter(oko.home, "priced")
    add_claude_response(claude, "m1", input_tokens=100_000, output_tokens=10_000).save()
    codex = CodexWriter(oko.home, "local", now=get_recent_timestamp()).record(
        "turn_context", model="local-7b"
    )
    weekly_limit = {"used_percent": 12.5, "window_minutes": 10080, "resets_at": codex.now + 86400}
    add_token_count(codex, 1000, rate_limits={"primary": weekly_limit}).save()

    report = oko.get_json("usage", env={"TZ": "Pacific/Honolulu"})
    assert (report["rows"][0]["key"], [row["cost"] for row in report["rows"]]) == ("2025-12-31", [0.45, None])
    tokens = {"input": 101_000, "output": 10_000, "cacheRead": 0, "cacheWrite": 0}
    assert (report["total"], report["unpriced"]) == ({"tokens": tokens, "cost": 0.45}, ["local-7b"])
    assert [(row["harness"], row["window"], row["usedPercent"]) for row in report["limits"]] == [
        ("codex", "7d", 12.5)
    ]

    text = " ".join(oko.get_output("usage", "--by", "model").split())
    for expected_text in "claude-sonnet-4-5 100,000 10,000 0 0 $0.45", "$0.45+", "No price for local-7b":
        assert expected_text in text
    assert "codex 7d 12.5%" in text

    oko.write("config.toml", '[models."local-7b"]\ninput = 2\noutput = 2\ncache_write_1h = 4')
    report = oko.get_json("usage", "--by", "session", "--since", "1h")
    assert ([(row["key"], row["cost"]) for row in report["rows"]], report["unpriced"]) == (
        [("local", 0.002)],
        [],
    )


@pytest.mark.linux
def test_a_service_publishes_cost_and_context_without_loading_the_price_table(oko):
    agent = oko.start("parser", "--model", "claude-sonnet-4-5")
    assert list_agents_by_session(oko)[agent["session"]]["cost"] is None
    defect = oko.call("defects.record", title="Fix the parser")["id"]
    oko.call("defects.assign", id=defect, owner=agent["session"])

    with oko.open_feed() as feed:
        oko.deliver_message("parser", "say: Done.")
        event = feed.wait_until(lambda event: event.get("cost"))

    assert (event["cost"], event["contextPercent"]) == (0.00045, 0.1)  # 100 tokens in, 10 out
    assert "1% <$0.01" in " ".join(oko.get_output("ls").split())
    (row,) = oko.get_json("usage", "--by", "work")["rows"]
    assert (row["key"], row["name"], row["cost"]) == (defect, "Fix the parser", 0.00045)
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    assert not any("pydantic" in mapped_library.path for mapped_library in service.memory_maps())
