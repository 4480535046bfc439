"""Sends one question to several real CLIs concurrently, and prints each answer. It spends your quota.

python examples/supervisor.py "What does this project do?" claude "codex --sandbox read-only"
"""

import shlex
import sys

import trio

from oko.client import AsyncClient


async def main(question, commands):
    oko, names = AsyncClient(), []

    async def start_agent(harness, *args):
        names.append((await oko.sessions.start(harness=harness, cwd=".", args=args)).name)

    async with trio.open_nursery() as nursery:
        for command in commands:
            nursery.start_soon(start_agent, *shlex.split(command))

    report = await oko.sessions.ask(ids=tuple(names), text=question)
    for reply in report.replies:
        print(f"{reply.name}: {reply.text}")
    for failure in report.failed:
        print(f"{failure.name} did not answer: {failure.cause}")
    for name in names:
        await oko.sessions.end(name)


trio.run(main, sys.argv[1], sys.argv[2:])
