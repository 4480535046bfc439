"""Oko's actor runtime in isolation: one actor crashes and is restarted, and the other is unaffected."""

import logging

import trio

from oko.actors.runtime import Actor, ActorDied, open_supervisor


class AverageActor(Actor):
    def __init__(self):
        self.samples = []

    def add_sample(self, sample):
        self.samples.append(sample)

    def compute_mean(self):
        return sum(self.samples) / len(self.samples)


async def main():
    async with open_supervisor() as supervisor:
        empty_actor, populated_actor = (
            supervisor.spawn("empty", AverageActor),
            supervisor.spawn("fed", AverageActor),
        )
        populated_actor.tell(AverageActor.add_sample, 3)
        try:
            await empty_actor.ask(AverageActor.compute_mean)
        except ActorDied as error:
            print(error)

        empty_actor.tell(AverageActor.add_sample, 1)  # its mailbox outlives the crash
        print(
            "means:",
            await empty_actor.ask(AverageActor.compute_mean),
            await populated_actor.ask(AverageActor.compute_mean),
        )
        print("restarts:", {actor.name: actor.restarts for actor in supervisor.list_statistics()})


if __name__ == "__main__":
    logging.disable()  # the supervisor would log the crash's traceback
    trio.run(main)
