"""Merges the accumulators of a session's files into its `Activity`."""

from collections.abc import Sequence

from msgspec.structs import replace

from oko.core.entries import TranscriptSource
from oko.core.token_totals import TokenTotals
from oko.core.transcripts.accumulator import ActivityAccumulator, build_running_call
from oko.core.transcripts.activity import Activity, OpenCall
from oko.core.transcripts.call_categories import CallCategory
from oko.core.transcripts.turn_evidence import add_subagent_edits, merge_edit_times
from oko.core.transcripts.usage import sum_usage


def build_activity(
    accumulator: ActivityAccumulator,
    source: TranscriptSource,
    subagent_files: Sequence[ActivityAccumulator],
    title: str | None,
    read_error: str | None,
    main_files: Sequence[ActivityAccumulator] = (),
) -> Activity:
    """`title` overrides the transcript's title.

    `main_files` has the accumulators of all the session's own files, including `accumulator`, oldest first.
    """
    main_files = main_files or (accumulator,)
    usage = sum_usage([file.usage for file in main_files], [file.usage for file in subagent_files])
    last_at, commits, repetition = accumulator.last_at, accumulator.commits, accumulator.repetition
    if other_files := [file for file in (*main_files, *subagent_files) if file is not accumulator]:
        last_at = max(last_at, *(file.last_at for file in other_files))
        if other_commits := [*file.commits for file in other_files]:
            # A fork repeats its parent's commits.
            unique_commits = {(commit.at, commit.ids): commit for commit in (*other_commits, *commits)}
            sorted_commits = sorted(unique_commits.values(), key=lambda commit: commit.at)
            commits = tuple(sorted_commits[-accumulator.max_history_length :])
    edits = [file.subagent_edits for file in (accumulator, *subagent_files)]
    if previous_turn := accumulator.previous_turn:
        previous_evidence = add_subagent_edits(previous_turn.evidence, edits, accumulator.cwd)
        previous_turn = replace(previous_turn, evidence=previous_evidence)
    titles = [title, *(file.title for file in reversed(main_files))]
    titles += (file.default_title for file in main_files)
    sub_agent_calls = [*file.sub_agent_calls.values() for file in (accumulator, *subagent_files)]
    own_calls = (
        OpenCall(call, started_at)
        for call, started_at, category in accumulator.running.values()
        if not (sub_agent_calls and category is CallCategory.DELEGATE)
    )
    return Activity(
        session=source.session,
        harness=source.harness,
        transcript=source.path,
        cwd=accumulator.cwd,
        title=next(filter(None, titles), None),
        model=accumulator.model or next((file.model for file in reversed(main_files) if file.model), None),
        version=accumulator.version,
        tokens=TokenTotals(*usage),
        last_at=last_at,
        turn_open=accumulator.turn_open,
        turn_end=accumulator.turn_end,
        final_text="" if accumulator.turn_open else accumulator.final_text,
        running=tuple(build_running_call(*started_call) for started_call in accumulator.running.values()),
        open_calls=(*own_calls, *sub_agent_calls),
        background=tuple(accumulator.background.values()),
        timers=tuple(accumulator.timers.values()),
        turn_evidence=add_subagent_edits(accumulator.turn_evidence, edits, accumulator.cwd),
        edit_times=merge_edit_times(accumulator.edit_times, edits, accumulator.cwd),
        previous_turn=previous_turn,
        turn_ended_at=accumulator.turn_ended_at,
        last_result_at=accumulator.last_result_at,
        asks_permission=accumulator.asks_permission,
        dialogs=accumulator.dialogs,
        exited=accumulator.exited,
        received=accumulator.received,
        longest_calls=accumulator.longest_calls.copy(),
        repeats=tuple(repetition.repeats.values()),
        novel_call_count=repetition.novel_call_count,
        polling_since=repetition.polling_since,
        answers=repetition.answers,
        waits=tuple(wait for wait, _ in accumulator.waits.values()),
        commits=commits,
        worked=accumulator.worked,
        working_since=accumulator.working_since,
        unreadable=read_error,
    )
