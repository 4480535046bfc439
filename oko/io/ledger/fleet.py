"""Each machine's published agents and ranking, and their merged lists.

A machine is one row. Its ages are measured by the database's clock, so the machines' clocks need not agree.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, NotRequired, TypedDict

import msgspec

from oko.core.agents import AgentFilter
from oko.core.attention.declaration import AttentionDeclaration
from oko.core.errors import Refusal, UsageError
from oko.core.times import format_time
from oko.harness import get_harness
from oko.io.ledger.database import Ledger, LedgerTransaction
from oko.io.ledger.machine import load_machine_id
from oko.io.storage.declarations import load_declaration
from oko.io.system.environment import DATABASE_URL_VARIABLE
lazy from oko.core.program_summary import COMMAND_HARNESS

HEARTBEAT_INTERVAL_SECONDS = 5.0
INACTIVE_THRESHOLD_SECONDS = 3 * HEARTBEAT_INTERVAL_SECONDS
_RETENTION_SECONDS = 7 * 24 * 3600
_NOW_SQL = "CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)"

FleetRecord = dict[str, Any]


def publish_snapshot(db: LedgerTransaction, name: str, agents: bytes, ranking: bytes) -> None:
    db.execute_statement(
        f"""INSERT INTO oko_machines VALUES (:machine, :name, {_NOW_SQL}, {_NOW_SQL}, :agents, :ranking)
            ON CONFLICT (id) DO UPDATE SET name = excluded.name, heard_at = excluded.heard_at,
              published_at = excluded.published_at, agents = excluded.agents, ranking = excluded.ranking""",
        machine=db.machine,
        name=name,
        agents=agents,
        ranking=ranking,
    )


def record_heartbeat(db: LedgerTransaction) -> bool:
    """Marks the published row as current. Returns False if the row was deleted."""
    statement = f"UPDATE oko_machines SET heard_at = {_NOW_SQL} WHERE id = :machine"
    return bool(db.execute_statement(statement, machine=db.machine))


# The keys that a reader requires. Another version of Oko may publish more keys, and those are preserved.


class _Sign(TypedDict):
    sign: str


class _RankedAgent(TypedDict):
    silentSeconds: int
    signs: list[_Sign]


class _ReadError(TypedDict):
    source: str
    cause: str


class _Ranking(TypedDict):
    examined: int
    agents: list[_RankedAgent]
    unread: list[_ReadError]
    activityUnread: list[_ReadError]


class _Agent(TypedDict):
    session: str | None
    name: str | None
    harness: str | None
    model: str | None
    title: str | None
    cwd: str | None
    role: str | None
    state: str
    silentSeconds: int
    tokens: dict[str, int] | None
    cost: NotRequired[float | None]
    contextPercent: NotRequired[float | None]
    hasUnpriced: NotRequired[bool]


class _Machine(NamedTuple):
    summary: FleetRecord
    age_seconds: int  # of the published data
    published: Any

    def tag_agents(self, agents: list[FleetRecord]) -> list[FleetRecord]:
        machine_tags = {"machine": self.summary["machine"], "quiet": self.summary["quiet"]}
        for agent in agents:
            agent.update(machine_tags, silentSeconds=agent["silentSeconds"] + self.age_seconds)
        self.summary["agents"] = len(agents)
        return agents


def list_fleet_agents(ledger: Ledger, hours: float | None = None, **filters: str | None) -> FleetRecord:
    """Most recently active first, quiet machines' agents last. `filters` are `AgentFilter`'s fields."""
    if hours is not None and not 0 < hours <= 24:
        raise UsageError(
            "machines publish their last 24 hours, so with --fleet, --hours is above 0 and up to 24"
        )
    agent_filter, harness_names = AgentFilter(**filters), {COMMAND_HARNESS}

    def matches_filters(agent: FleetRecord) -> bool:
        is_recent = hours is None or agent["silentSeconds"] <= 3600 * hours
        return is_recent and agent_filter.matches_agent(
            agent["harness"], agent["role"], agent["state"], agent["cwd"]
        )

    reply: FleetRecord = {"machines": [], "sessions": [], "unread": []}
    for machine in _read_machines(ledger, "agents", list[_Agent], reply):
        reply["sessions"] += filter(matches_filters, machine.tag_agents(machine.published))
        harness_names.update(agent["harness"] for agent in machine.published)
    if agent_filter.harness and agent_filter.harness.lower() not in harness_names:  # each declares its own
        get_harness(agent_filter.harness)
    reply["sessions"].sort(key=lambda row: (row["quiet"], row["silentSeconds"], row["machine"]))
    return reply


def read_fleet_ranking(ledger: Ledger) -> FleetRecord:
    """Sorted by this machine's sign order, with quiet machines' agents last."""
    reply: FleetRecord = {"examined": 0, "machines": [], "agents": [], "unread": []}
    for machine in _read_machines(ledger, "ranking", _Ranking, reply):
        ranking, name = machine.published, machine.summary["machine"]
        reply["examined"] += ranking["examined"]
        reply["agents"] += machine.tag_agents(ranking["agents"])
        rows = (*ranking["unread"], *ranking["activityUnread"])
        reply["unread"] += ({"source": f"{name}: {row['source']}", "cause": row["cause"]} for row in rows)
    declaration = load_declaration(ledger.home, "attention.json", AttentionDeclaration)
    priorities = {declared_sign.sign: index for index, declared_sign in enumerate(declaration.signs)}

    def get_sort_key(agent: FleetRecord) -> tuple[bool, bool, int, int, int]:
        is_snoozed = bool(agent.get("snoozed"))
        signs = [row["sign"] for row in agent["signs"] if is_snoozed or not row.get("snoozedUntil")]
        top_priority = min((priorities.get(sign, len(priorities)) for sign in signs), default=len(priorities))
        return agent["quiet"], is_snoozed, top_priority, -len(signs), -agent["silentSeconds"]

    reply["agents"].sort(key=get_sort_key)
    return reply


def _read_machines(ledger: Ledger, column: str, expected_type: Any, reply: FleetRecord) -> Iterator[_Machine]:
    """Appends each machine to `reply`. An undecodable row is reported there and skipped."""
    if not ledger.address:
        raise Refusal(
            "--fleet needs a PostgreSQL database that the machines share; name it in "
            f"{DATABASE_URL_VARIABLE}, or as databaseUrl in {ledger.home.get_path('config.toml')}"
        )
    rows = ledger.read(
        LedgerTransaction.fetch_rows,
        f"""SELECT id, name, heard_at, {_NOW_SQL} - heard_at, {_NOW_SQL} - published_at, {column}
            FROM oko_machines
            WHERE heard_at > {_NOW_SQL} - {_RETENTION_SECONDS} ORDER BY name, id""",
    )
    own_id, name_counts = load_machine_id(ledger.home), Counter(row[1] for row in rows)
    for machine, name, heartbeat_at, silent_seconds, age_seconds, content in rows:
        summary = {
            "machine": name if name_counts[name] == 1 else f"{name}#{machine[:6]}",
            "id": machine,
            "here": machine == own_id,
            "heardAt": format_time(heartbeat_at),
            "silentSeconds": max(0, int(silent_seconds)),
            "quiet": silent_seconds > INACTIVE_THRESHOLD_SECONDS,
            "agents": 0,
        }
        reply["machines"].append(summary)
        try:
            msgspec.json.decode(content, type=expected_type)
            yield _Machine(summary, max(0, int(age_seconds)), msgspec.json.decode(content))
        except (ValueError, RecursionError) as error:
            reply["unread"].append({"source": summary["machine"], "cause": f"its {column}: {error}"})
