"""A task is an operator's order, open from its classification until it is ended."""

from collections.abc import Iterable, Mapping

from attrs import frozen


@frozen
class OpenTask:
    session: str  # in which it was ordered
    number: int  # of the operator's message
    title: str


def group_by_holder(
    tasks: Iterable[OpenTask], successors: Mapping[str, str]
) -> dict[str, tuple[OpenTask, ...]]:
    """A task follows its terminal: `successors` maps each session to its replacement, as on `/clear`."""
    tasks_by_holder: dict[str, list[OpenTask]] = {}
    for task in tasks:
        session_chain = [task.session]
        while (successor := successors.get(session_chain[-1])) and successor not in session_chain:
            session_chain.append(successor)
        tasks_by_holder.setdefault(session_chain[-1], []).append(task)
    return {holder: tuple(holder_tasks) for holder, holder_tasks in tasks_by_holder.items()}
