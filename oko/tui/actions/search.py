"""Searching every transcript as the user types."""

from functools import partial
from typing import Any

from oko.core.errors import Refusal
from oko.tui.context import CoalescedJob, Context
from oko.tui.model.fleet import Json, get_label
from oko.tui.model.modals import Choice, MatchViewer, Picker
from oko.tui.model.state import Notice
from oko.tui.views.detail import format_timestamp

_MAX_MATCHES, _CONTEXT_ENTRY_COUNT = 50, 60
_EMPTY_QUERY_TEXT = "Type words from any message, tool call or result."


def open_search(context: Context) -> None:
    """With hosts, this machine's matches are listed first, so that a hung host does not delay them."""
    state, listed_words, has_all_machines = context.state, "", False

    async def search_transcripts(**params: bool) -> None:
        nonlocal listed_words, has_all_machines
        reply, empty_text = dict[str, Any](matches=[]), _EMPTY_QUERY_TEXT
        if words := picker.editor.text.strip():
            try:
                reply = await context.feed.call("sessions.search", words=words, limit=_MAX_MATCHES, **params)
                empty_text = "Nothing matches yet; indexing." if reply.get("indexing") else "Nothing matches."
            except Refusal as refusal:
                empty_text = str(refusal)
        is_same_query = words == listed_words
        is_superseded = is_same_query and has_all_machines if params else words != picker.editor.text.strip()
        if has_hosts and is_superseded:
            return  # the other job has listed a better result, or will
        selected_texts = [choice[:2] for choice in picker.choices[picker.index :][:1] if is_same_query]
        picker.choices, picker.empty_text = list(map(build_choice, reply["matches"])), empty_text
        indexes = (index for index, choice in enumerate(picker.choices) if choice[:2] in selected_texts)
        picker.index = next(indexes, 0) if picker.index else 0
        listed_words, has_all_machines = words, not params
        if state.modal is picker and (errors := reply.get("unread")):
            causes = (f"{error['source']}: {error['cause']}" for error in errors)
            state.notice = Notice(f"Not searched: {'; '.join(causes)}", is_error=True)

    def start_jobs(_: str) -> None:
        for job in jobs:
            job.request_run()

    def build_choice(match: Json) -> Choice:
        label = f"{format_timestamp(match['at'], '%b %d %H:%M')}  {get_label(match)}"
        return Choice(label, match["text"], partial(open_match, match))

    def open_match(match: Json) -> None:
        viewer = state.modal = MatchViewer(match, [], picker)

        async def load_entries() -> None:
            params = {"id": match["session"], "agent": match["agent"], "around": match["at"]}
            page = await context.feed.call("sessions.page", **params, count=_CONTEXT_ENTRY_COUNT)
            viewer.entries, viewer.scroll.offset = page["entries"], None

        context.run_in_background(load_entries)

    jobs = [CoalescedJob(context, search_transcripts)]
    if has_hosts := bool(state.fleet.hosts):
        jobs.append(CoalescedJob(context, partial(search_transcripts, local=True)))
    picker = state.modal = Picker("Search", [], start_jobs, empty_text=_EMPTY_QUERY_TEXT)
