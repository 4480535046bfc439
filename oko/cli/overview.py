"""The output of `oko --json`. It starts nothing and writes nothing."""

lazy from collections import Counter

from oko.cli.output import print_json
from oko.io.rpc.connection import Connection, NoService
from oko.io.system.files import is_locked
from oko.io.system.home import Home


def print_overview() -> None:
    home = Home.from_environment()
    try:
        connection = Connection(home.socket_path)
    except NoService:
        print_json({"up": False, "agentsAreKept": is_locked(home.get_path("keeper.lock"))})
        return
    state_counts = Counter(agent["state"] for agent in connection.call("sessions.agents", {})["sessions"])
    ranked_agents = connection.call("sessions.attention", {})["agents"]
    unsnoozed_agents = [agent for agent in ranked_agents if not agent.get("snoozed")]
    print_json({"up": True, "states": state_counts, "attention": unsnoozed_agents})
