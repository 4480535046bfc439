"""The MCP tools, built from the operations' declarations."""

from collections.abc import Iterator
from typing import Any, get_args, get_type_hints

import msgspec
from attrs import frozen

from oko.api import OPERATIONS
from oko.api.command_line import ToolDeclaration
from oko.api.operation import AnyOperation
from oko.core.durations import Hours, Seconds
from oko.io.storage.codec import to_camel_case


@frozen
class Tool:
    name: str
    method: str
    description: str
    schema: dict[str, Any]
    is_read_only: bool
    defaults: dict[str, Any]


def build_tools() -> Iterator[Tool]:
    for operation in OPERATIONS.values():
        if tool := operation.tool:
            description = tool.description or operation.commands[0].description.partition("\n")[0]
            defaults = {to_camel_case(field): value for field, value in tool.defaults.items()}
            schema = _build_schema(operation, tool)
            yield Tool(tool.name, operation.name, description, schema, tool.read_only, defaults)


def _build_schema(operation: AnyOperation, tool: ToolDeclaration) -> dict[str, Any]:
    _, schema_definitions = msgspec.json.schema_components([operation.request_type], ref_template="{name}")
    # Reversed, so that the first command's help takes precedence.
    arguments = [argument for command in operation.commands[::-1] for argument in command.arguments]
    help_by_field = {argument.field: argument.help for argument in arguments} | dict(tool.parameters)
    choices_by_field = {argument.field: argument.options.get("choices") for argument in arguments}
    field_types = get_type_hints(operation.request_type)

    def inline_enums(node: Any, choices: tuple[str, ...] | None) -> Any:
        if isinstance(node, dict):
            resolved_node = {
                key: inline_enums(value, choices) for key, value in node.items() if key != "$ref"
            }
            if "$ref" in node:
                resolved_node["enum"] = list(choices or schema_definitions[node["$ref"]]["enum"])
            return resolved_node
        return [inline_enums(item, choices) for item in node] if isinstance(node, list | tuple) else node

    schema_definition, properties = schema_definitions[operation.request_type.__name__], {}
    for field, field_schema in schema_definition["properties"].items():
        if not (help_text := help_by_field.get(field)):
            continue
        schema = inline_enums(field_schema, choices_by_field.get(field)) | {"description": help_text}
        if field in tool.defaults:
            schema["default"] = tool.defaults[field]
        if {Seconds, Hours} & {field_types[field], *get_args(field_types[field])}:  # also takes a string
            number, *other_schemas = schema.get("anyOf") or [{"type": schema.pop("type")}]
            schema["anyOf"] = [number, {"type": "string"}, *other_schemas]
        properties[to_camel_case(field)] = schema
    required_fields = [
        to_camel_case(field) for field in schema_definition.get("required", ()) if field not in tool.defaults
    ]
    return {
        "type": "object",
        "properties": properties,
        "required": required_fields,
        "additionalProperties": False,
    }
