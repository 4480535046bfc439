"""Runs the usage pipeline on saved transcripts, in the test's process."""

from oko.core.usage.groupings import group_by_session
from oko.core.usage.prices import apply_override, find_override
from oko.core.usage.summary import summarize_session
from oko.core.usage.totals import sum_requests
from oko.io.system.home import Home
from oko.io.transcripts.finder import identify_source
from oko.io.usage.cache import UsageCache
from oko.io.usage.price_table import look_up_prices
from oko.io.usage.request_logs import load_current_logs, update_logs


def save_source(writer):
    return identify_source(str(writer.save().path), [writer.harness])[0]


def open_cache(directory):
    home = Home(str(directory))
    home.ensure_directory()
    return UsageCache(home)


def read_logs(*writers):
    cache = open_cache(writers[0].home)
    current_logs, backlog = load_current_logs(cache, map(save_source, writers))
    return current_logs.logs + update_logs(cache, backlog).logs


def load_prices(logs, overrides):
    keys = {series.key for _, log in logs for series in log.series}
    return {key: apply_override(look_up_prices(key), find_override(overrides, key.model)) for key in keys}


def sum_groups(*writers, grouping=group_by_session, since_time=0.0, overrides=frozendict()):
    logs = read_logs(*writers)
    return dict(sum_requests(logs, load_prices(logs, overrides), grouping, since_time))


def summarize_writers(*writers, overrides=frozendict(), reported_window=None):
    logs = read_logs(*writers)
    return summarize_session(logs, load_prices(logs, overrides), overrides, reported_window)
