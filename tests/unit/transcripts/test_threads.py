"""A thread's entries by index, and the link from each sub-agent to its call."""

from oko.core.entries import Entry, Kind, TranscriptSource
from oko.core.transcripts.search import SearchQuery
from oko.core.transcripts.sub_agents import Delegation, SubAgentOpening, SubAgentTask, link_sub_agents
from oko.io.index.search import SearchCriteria, search_index
from oko.io.index.store import IndexStore
from oko.io.index.text_writer import index_batch
from oko.io.system.home import Home
from oko.io.transcripts.seek_index import SeekIndex
from oko.io.transcripts.thread import TranscriptThread
from tests.support.transcripts.writers import ClaudeWriter


def build_delegation(call, prompt, started_at, result_text=None):
    delegation = Delegation(call, None, SubAgentTask.from_arguments({"message": prompt}), started_at)
    result = Entry("1970-01-01T00:01:00Z", Kind.TOOL_RESULT, result_text)
    return delegation.with_result(result) if result_text else delegation


def save_source(writer):
    return TranscriptSource(str(writer.save().path), writer.harness, writer.session)


def test_a_sub_agent_is_linked_by_its_id_then_its_prompt_then_its_time():
    delegations = [
        build_delegation("c1", "Check", 10, "Started a1x"),
        build_delegation("c2", "Check", 10, '{"agent_id":"a1"}'),
        build_delegation("c3", "Check the lexer", 10),
        build_delegation("c4", "Encrypted", 100),
    ]
    openings = {
        "a1": SubAgentOpening(11, "", ("Check",)),
        "a2": SubAgentOpening(12, "", ("<context>", "Task: Check the lexer")),
        "a3": SubAgentOpening(101, "", ("[encrypted]",)),
        "a4": SubAgentOpening(200, "Its first line", ("Check",)),
    }

    assert [(agent.id, agent.call, agent.task) for agent in link_sub_agents(openings, delegations)] == [
        ("a1", "c2", "Check"),
        ("a2", "c3", "Check the lexer"),
        ("a3", "c4", "Encrypted"),
        ("a4", None, "Its first line"),
    ]


def test_a_sub_agent_in_its_parents_file_is_a_thread_of_its_own(tmp_path):
    call = {"type": "tool_use", "id": "c", "name": "Task", "input": {"description": "Look", "prompt": "Go"}}
    writer = ClaudeWriter(tmp_path).add_user_message("Start").add_assistant_record(call, "tool_use")
    seek_index = SeekIndex(save_source(writer)).build_extended()
    for text in ("Go", "More"):
        writer.add_user_record(text, isSidechain=True, agentId="a1")
    source = save_source(writer.add_tool_result("c", "Done"))

    main_thread, sub_thread = (
        TranscriptThread([seek_index.build_extended()], agent) for agent in (None, "a1")
    )

    assert [entry.text for entry in main_thread.read_entries(0, 9)] == ["Start", "", "Done"]
    assert [entry.text for entry in sub_thread.read_entries(1, 9)] == ["More"]
    assert [(agent.id, agent.task, agent.call) for agent in main_thread.list_sub_agents([source])] == [
        ("a1", "Look", "c")
    ]


def test_a_match_selects_its_entry_among_those_of_one_time_or_of_none(tmp_path):
    writer, store = ClaudeWriter(tmp_path), IndexStore(Home(str(tmp_path)))
    for index in range(9):
        writer.add_user_record(f"needle {index}", timestamp="2026-01-01T00:00:00Z" if index < 6 else None)
    source = save_source(writer)
    index_batch(store, [source], in_background=False)
    thread = TranscriptThread([SeekIndex(source).build_extended()], None)

    matches = search_index(store, SearchCriteria(query=SearchQuery.parse("needle"), limit=9)).matches

    indexes = {
        match.text: thread.find_entry(Entry(match.at, match.kind, "").timestamp, match.checksum)
        for match in matches
    }
    assert indexes == {f"needle {index}": index for index in range(9)}
