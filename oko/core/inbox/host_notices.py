"""What the `notify` command gets for a host's dialog or sign, which this machine's ranking does not hold."""

from oko.core.agents import Agent
from oko.core.attention.notices import Notification
from oko.core.attention.signs import DIALOG_SIGN
from oko.core.inbox.items import InboxItem
from oko.core.terminals import AgentState


def build_item_notification(item: InboxItem, agent: Agent | None) -> Notification:
    """`agent` is None if the host has not sent its row."""
    return Notification(
        session=item.session,
        name=item.name,
        terminal=item.terminal,
        title=item.title,
        role=agent.role if agent else None,
        supervisor=agent.supervisor if agent else None,
        model=agent.model if agent else None,
        state=agent.state if agent else AgentState.IDLE if item.sign else AgentState.DIALOG,
        id=item.id,
        at=item.at,
        sign=item.sign or DIALOG_SIGN,
        evidence=item.summary,
        action=f"`oko inbox read {item.id}` shows it in full",
        command=item.command,
        other_signs=(),
    )
