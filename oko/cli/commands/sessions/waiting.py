"""`oko sessions wait`."""

from oko.cli.command_registry import runs
from oko.cli.dispatch import call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.ranking import format_ranked_agents
from oko.core.errors import Refusal
from oko.core.text import format_agent_state, format_duration


@runs("sessions wait")
def wait_for_sessions(args: Args) -> None:
    reply = call_operation(args)
    states = [
        f"{session['name'] or session['session']}: {format_agent_state(session)}"
        for session in reply["sessions"]
    ]
    print_reply(args, reply, lambda _: format_ranked_agents(reply["agents"]) if reply["agents"] else states)
    if reply["timeout"] is not None:
        description = "not all were idle" if args.until == "idle" else "no new sign showed"
        raise Refusal(
            f"{description} within {format_duration(reply['timeout'])}; run the command again to wait longer"
        )
    if not reply["met"]:
        ended_names = (
            session["name"] or session["session"]
            for session in reply["sessions"]
            if session["state"] == "ended"
        )
        reasons = [f"{name} ended, and so will not be idle" for name in ended_names]
        reasons += [
            f"messages for {name} are blocked by a draft in its composer; submit that with "
            f"`oko sessions keys {name} enter`, or discard it with `oko sessions discard {name}`"
            for name in reply["heldUp"]
        ]
        raise Refusal("\n".join(reasons))
