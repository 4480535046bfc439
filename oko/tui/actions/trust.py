"""Showing the commands of a repository's `.oko.toml`, and approving exactly those."""

import asyncio

from oko.core.errors import Refusal
from oko.core.work.reports import format_project
from oko.tui.context import Context
from oko.tui.model.fleet import Json
from oko.tui.model.guard import ARMING_DELAY_SECONDS
from oko.tui.model.modals import TrustReview
from oko.tui.model.state import Notice


async def offer_trust(context: Context, target: Json, required_command: str | None = None) -> None:
    """`target` has the `id` or the `cwd` of `work.project`. Raises Refusal if the user does not approve."""
    try:
        project = await context.feed.call("work.project", **target, env=context.launch_settings["env"])
    except Refusal:
        return  # the operation reports it
    if not project["trusted"] and required_command in (None, *project["commands"]):
        await _review_project(context, target, project)


async def trust_project(context: Context, target: Json) -> None:
    project = await context.feed.call("work.project", **target, env=context.launch_settings["env"])
    if not project["trusted"]:
        await _review_project(context, target, project)
    outcome = "is trusted until it changes" if project["digest"] else "does not exist, so no command runs"
    context.state.notice = Notice(f"{project['path']} {outcome}.")


async def _review_project(context: Context, target: Json, project: Json) -> None:
    state, loop = context.state, asyncio.get_running_loop()
    decision = loop.create_future()
    review = TrustReview("\n".join(format_project(project)), decision.set_result)

    def arm_review() -> None:
        review.is_armed = True
        context.terminal.request_draw()

    if state.modal is None:  # it must not replace a prompt that was opened during the call
        state.modal, state.notice = review, None
        context.terminal.request_draw()
        loop.call_later(ARMING_DELAY_SECONDS, arm_review)
        if await decision:
            env, digest = context.launch_settings["env"], project["digest"] or ""
            await context.feed.call("work.trust", **target, env=env, digest=digest)
            return
    key = state.keymap.format_key("trust") or "`oko trust`"
    raise Refusal(f"{project['path']} is not trusted, so nothing ran; {key} shows its commands")
