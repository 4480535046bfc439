"""The read marks of `update_memory`."""

from oko.core.inbox.items import InboxItem, InboxKind
from oko.core.inbox.memory import AgentMemory, update_memory

FINISHED_ITEM = InboxItem(
    id="f",
    kind=InboxKind.FINISHED,
    session="s",
    name="a",
    terminal=None,
    title=None,
    cwd=None,
    at="2026-01-01T00:00:00.000Z",
    summary="Done.",
    command="oko ls",
)


def test_a_finished_item_that_returns_after_its_agent_was_ended_is_read():
    """A work item's sign replaces the item until the worktree is removed, which follows the agent's end."""
    memory = AgentMemory()
    for candidates, is_closed in ([FINISHED_ITEM], False), ([], True), ([FINISHED_ITEM], True):
        memory, items = update_memory(
            memory, candidates, is_operator_active=False, is_closed=is_closed, transcript=None
        )

    assert [item.read for item in items] == [True]
