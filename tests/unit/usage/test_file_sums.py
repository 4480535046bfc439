"""The cached sums of each file give the totals of a fresh count, and spare the unchanged files' logs."""

import random
import subprocess
import sys
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from oko.api.usage import UsageResponse
from oko.core.limit_windows import LimitWindow
from oko.core.times import format_time, parse_time
from oko.core.usage.groupings import GroupBy, group_by_day
from oko.core.usage.prices import ModelOverride
from oko.io.storage.codec import structure_reply, unstructure
from oko.io.system.home import Home
from oko.io.usage import report
from oko.io.usage.file_sums import UsageQuery, sum_transcripts
from oko.io.usage.limits_file import save_limit_windows
from oko.io.usage.price_table import load_prices
from oko.io.usage.request_logs import update_logs
from tests.support.transcripts.usage import add_claude_response
from tests.support.transcripts.writers import ClaudeWriter
from tests.support.usage import open_cache, save_source, sum_groups

START_TIME = parse_time("2026-01-01T00:00:00Z")
UTC_DAYS, TOKYO_DAYS = (partial(group_by_day, ZoneInfo(name)) for name in ("UTC", "Asia/Tokyo"))


def add_request(writer, number, hour=0, input_tokens=10):
    record_fields = {"timestamp": format_time(START_TIME + 3600 * hour)}
    return add_claude_response(
        writer, f"msg_{number:020}", input_tokens=input_tokens, record_fields=record_fields
    )


def build_report(directory, sources, grouping=UTC_DAYS, since_time=0.0, overrides=frozendict()):
    """Also returns the sessions whose logs were loaded."""
    cache, loaded_sessions = open_cache(directory), []

    def load_logs(pending_sources):
        loaded_sessions.extend(source.session for source in pending_sources)
        return update_logs(cache, pending_sources)

    query = UsageQuery(GroupBy.DAY, grouping, since_time)
    usage_report = sum_transcripts(cache, sources, query, load_logs, partial(load_prices, cache, overrides))
    return usage_report, loaded_sessions


@pytest.mark.parametrize("seed", range(3))
def test_cached_sums_equal_a_fresh_count_after_any_change(tmp_path, seed):
    generator = random.Random(seed)
    writers = [add_request(ClaudeWriter(tmp_path, session=f"s{index}"), index) for index in range(4)]
    options = {"grouping": UTC_DAYS, "since_time": 0.0, "overrides": {}}
    choices = {
        "grouping": [UTC_DAYS, TOKYO_DAYS],
        "since_time": [0.0, START_TIME + 3600 * 20, START_TIME + 3600 * 50],
        "overrides": [{}, {"*": ModelOverride(input=7.0, output=9.0)}],
    }
    for _ in range(40):
        if generator.random() < 0.5:  # so few numbers that the files share responses
            number, hour = generator.randrange(12), generator.randrange(72)
            add_request(generator.choice(writers), number, hour, generator.randrange(1, 1000))
        name = generator.choice(list(choices))
        options[name] = generator.choice(choices[name])
        present_writers = generator.sample(writers, generator.choice([3, 4, 4, 4]))

        usage_report, _ = build_report(tmp_path, list(map(save_source, present_writers)), **options)

        assert usage_report.totals == sum_groups(*present_writers, **options)


def test_only_a_changed_file_and_one_that_since_splits_are_loaded(tmp_path):
    early = add_request(add_request(ClaudeWriter(tmp_path, session="early"), 1, hour=1), 2, hour=3)
    late = add_request(ClaudeWriter(tmp_path, session="late"), 3, hour=30)
    sources = [save_source(early), save_source(late)]

    assert build_report(tmp_path, sources)[1] == ["early", "late"]
    assert build_report(tmp_path, sources)[1] == []
    assert build_report(tmp_path, sources, since_time=START_TIME + 3600 * 24)[1] == []
    assert build_report(tmp_path, sources, since_time=START_TIME + 3600 * 2)[1] == ["early"]
    add_request(late, 4, hour=31).save()
    assert build_report(tmp_path, sources)[1] == ["late"]


def test_a_malformed_record_is_reported_from_the_cache_and_a_failed_read_is_retried(tmp_path):
    malformed = add_request(ClaudeWriter(tmp_path, session="malformed"), 1, input_tokens="many")
    unreadable = add_request(ClaudeWriter(tmp_path, session="unreadable"), 2)
    sources = [save_source(malformed), save_source(unreadable)]
    unreadable.path.write_text("{}\n", encoding="utf-16")

    first_report, _ = build_report(tmp_path, sources)

    assert [error.source for error in first_report.read_errors] == [source.path for source in sources]
    assert build_report(tmp_path, sources) == (first_report, ["unreadable"])


def test_the_reply_has_exactly_the_declared_keys(tmp_path):
    home = Home(str(tmp_path))
    add_request(add_request(ClaudeWriter(tmp_path), 1), 2, input_tokens="many").save()
    home.ensure_directory()
    save_limit_windows(home, [LimitWindow("claude", "5h", 40.0, START_TIME, 1e11, 300)])

    reply = report.read_usage(home, {}, "day", None, "UTC")

    assert [len(reply[key]) for key in ("rows", "limits", "unread")] == [1, 1, 1]
    assert unstructure(structure_reply(reply, UsageResponse)) == reply


def test_a_large_backlog_is_left_to_the_workers(tmp_path, monkeypatch):
    add_request(ClaudeWriter(tmp_path), 1).save()
    monkeypatch.setattr(report, "_MAX_BACKLOG_BYTES", 10)

    assert report.read_usage(Home(str(tmp_path)), {}, "day", None, None) is None


def test_with_no_service_the_command_imports_neither_trio_nor_cattrs(tmp_path):
    add_request(ClaudeWriter(tmp_path), 1, input_tokens=1234).save()
    report.read_usage(Home(str(tmp_path)), {}, "day", None, None)
    program = "import sys; from oko.cli.main import main; main(['usage']); print(*sys.modules)"

    words = subprocess.check_output([sys.executable, "-c", program], env={"HOME": str(tmp_path)}, text=True)

    assert {"1,234", "trio", "cattrs", "genai_prices"}.intersection(words.split()) == {"1,234"}
