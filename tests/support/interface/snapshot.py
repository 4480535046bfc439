"""Every name that other programs or stored files depend on. `make snapshots` rewrites `snapshots/`."""

import importlib
import json
import pkgutil
import sqlite3
from contextlib import closing
from pathlib import Path

import oko
from oko.api import OPERATIONS
from oko.cli import command_registry
from oko.client import events
from oko.core.attention.declaration import AttentionDeclaration
from oko.core.model import PromptTemplate
from oko.core.terminals import LaunchRecord
from oko.io.ledger import schema as ledger_schema
from oko.io.registers import schema as register_schema
from oko.io.storage.checksums import register_sha256
from oko.io.storage.config import Config
from oko.io.storage.documents import Document
from oko.mcp.tools import build_tools
from tests.support.interface.type_descriptions import describe_type

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")


def find_constants(expected_type, *packages):
    """Returns the module-level instances of `expected_type`."""
    names = [
        module.name
        for package in packages
        for module in pkgutil.walk_packages([f"{oko.__path__[0]}/{package}"], f"oko.{package}.")
        if not module.name.endswith(("__main__", ".worker", ".darwin", ".kqueue", ".inotify"))
    ]
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    return list({id(value): value for value in values if type(value) is expected_type}.values())


def describe_operations():
    for name, operation in sorted(OPERATIONS.items()):
        access, requirement = operation.access.name.lower(), operation.requires.name.lower()
        cancellation_text = ", cancelled on disconnect" * operation.cancel_on_disconnect
        yield f"{name}: {access}, requires {requirement}{cancellation_text}"
        yield from describe_type("  request", operation.request_type)[1:]
        yield from describe_type("  response", operation.response_type)


def describe_feed():
    for frame_type, (event_type, _) in events._EVENT_TYPES.items():
        yield f"{frame_type}: oko.client.events.{event_type.__name__}"
        yield from describe_type("  event", event_type)[1:]


def describe_mcp_tools():
    for tool in sorted(build_tools(), key=lambda listed_tool: listed_tool.name):
        yield f"{tool.name}: {tool.method}{', read-only' * tool.is_read_only}"
        for key, schema in sorted(tool.schema["properties"].items()):
            constraints = {name: value for name, value in schema.items() if name != "description"}
            required_suffix = " (required)" * (key in tool.schema["required"])
            yield f"  {key}{required_suffix}: {json.dumps(constraints, sort_keys=True)}"


def describe_commands():
    for command in sorted(command_registry.list_commands(), key=lambda listed_command: listed_command.words):
        yield command.title + f" -- {command.passthrough_metavar}" * bool(command.passthrough_metavar)
        for name, options in command.arguments:
            syntax = {
                key: options[key] for key in ("action", "choices", "nargs", "required") if key in options
            }
            yield f"  {name} {json.dumps(syntax)}" if syntax else f"  {name}"


def describe_stores():
    yield from describe_type("config.toml", Config)
    yield from describe_type("declarations/attention.json", AttentionDeclaration)
    yield from describe_type("launches.record", LaunchRecord)
    for document in sorted(find_constants(Document, "io"), key=lambda listed_document: listed_document.name):
        yield from describe_type(f"{document.name} (version {document.version})", document.kind)
    scripts = {
        "oko.db": register_schema.MIGRATIONS,
        "ledger.db": [";".join(step) for step in ledger_schema.MIGRATIONS],
    }
    for name, migrations in scripts.items():
        with closing(sqlite3.connect(":memory:")) as db:
            register_sha256(db)
            db.executescript(";\n".join(migrations))
            rows = db.execute(
                """SELECT tables.name, group_concat(columns.name, ', ')
                   FROM sqlite_schema AS tables, pragma_table_xinfo(tables.name) AS columns
                   WHERE tables.type = 'table' GROUP BY 1"""
            )
            yield from (f"{name} (format {len(migrations)}) {table}: {columns}" for table, columns in rows)


def describe_prompts():
    prompts = (template.build_prompt({}) for template in find_constants(PromptTemplate, "core", "service"))
    for prompt in sorted(prompts, key=lambda listed_prompt: listed_prompt.name):
        yield f"## {prompt.name}\n{prompt.instructions}"


DESCRIBE_FUNCTIONS = {
    "operations": describe_operations,
    "feed": describe_feed,
    "mcp_tools": describe_mcp_tools,
    "commands": describe_commands,
    "stores": describe_stores,
    "prompts": describe_prompts,
}


def render_snapshot(name):
    return "".join(f"{line}\n" for line in DESCRIBE_FUNCTIONS[name]())


if __name__ == "__main__":
    for snapshot_name in DESCRIBE_FUNCTIONS:
        (SNAPSHOT_DIRECTORY / f"{snapshot_name}.txt").write_text(render_snapshot(snapshot_name))
