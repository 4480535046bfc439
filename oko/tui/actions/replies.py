"""Sending a message to the selected agent, or to all marked agents."""

import asyncio
from functools import partial

from oko.core.errors import Refusal
from oko.tui.context import Context
from oko.tui.model.editor import Editor
from oko.tui.model.fleet import Delivery, Json, get_agent_key, get_label
from oko.tui.model.modals import Prompt
from oko.tui.model.state import Notice


def prompt_for_reply(context: Context, pressed_at: float) -> None:
    state = context.state
    agents = [state.fleet.agents[key] for key in sorted(state.listing.marks) if key in state.fleet.agents]
    agents = agents or [context.require_agent()]
    keys = tuple(map(get_agent_key, agents))

    def submit_text(text: str) -> None:
        if text.strip():
            state.history.append(text)
            state.listing.marks.clear()
            state.fleet.deliveries |= {key: Delivery() for key in keys}
            context.run_in_background(lambda: _send_to_all(context, agents, text))

    label = f"Send to {len(agents)} agents" if agents[1:] else f"Reply to {get_label(agents[0])}"
    editor = Editor(state.drafts.pop(keys, ""), state.history)
    store_draft = partial(state.store_draft, keys)
    if not state.listing.marks and state.is_agent_unsettled(pressed_at):
        state.modal = Prompt("Draft only", store_draft, editor, store_draft)
        raise Refusal("this text will not be sent: the selection had just moved to another agent")
    state.modal = Prompt(label, submit_text, editor, store_draft)


async def _send_to_all(context: Context, agents: list[Json], text: str) -> None:
    state = context.state
    causes = await asyncio.gather(*(_send_to_agent(context, agent, text) for agent in agents))
    if failures := [
        f"{get_label(agent)}: {cause}" for agent, cause in zip(agents, causes, strict=True) if cause
    ]:
        if not any((get_agent_key(agent),) in state.drafts for agent in agents):
            raise Refusal(f"Not confirmed yet. {'; '.join(failures)}")
        hint = f"{state.keymap.format_key('reply')} on the row reopens the text"
        raise Refusal(f"Send failed ({hint}). {'; '.join(failures)}")
    if agents[1:]:
        state.notice = Notice(f"Sent to {len(agents)} agents.")


async def _send_to_agent(context: Context, agent: Json, text: str) -> str | None:
    """Returns the cause of a failure, after which `text` is the agent's draft, unless it may yet arrive."""
    fleet, key, is_unsettled = context.state.fleet, get_agent_key(agent), False
    try:  # one call for each agent, so that a slow one delays no other row's status
        report = await context.feed.call("sessions.send_each", ids=[key], text=text)
        if not (results := report["sent"] or report["failed"]):
            raise Refusal("its host reported no result")
    except Refusal as refusal:
        fleet.deliveries.pop(key, None)
        cause = str(refusal)
    else:
        result = results[0]
        fleet.record_send_result(key, result["delivery"], result["message"])
        cause = result.get("cause")
        is_unsettled = bool(agent.get("host")) and result["delivery"] == "unknown"
    if cause and not is_unsettled:
        context.state.store_draft((key,), text)
    context.terminal.request_draw()
    return cause
