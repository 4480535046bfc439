"""Converts the modes of OMP's edit tool to a patch in `apply_patch`'s format."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from oko.core.file_edits import pop_edits
from oko.core.transcripts.call_descriptions import PATCH_END, PATCH_START

_HASHLINE_HEADER = re.compile(r"^\[(.+)#[0-9A-Fa-f]{4}\]$", re.MULTILINE)
_SCRIPT_DIRECTIVE = re.compile(r"^@@:(\w+) ?(.*)\n?", re.MULTILINE)
_ACTIONS_BY_OPERATION = {"create": "Add", "delete": "Delete"}


def convert_edit_arguments(arguments: Any) -> Any:
    """Returns `arguments` unchanged unless they are an edit that `pop_edits` cannot parse."""
    match arguments:
        case dict() if pop_edits(dict(arguments)):
            return arguments
        case {"input": str(script), **options} if script.startswith("@@:open "):
            lines = list(_convert_script(script))
        case {"input": str(patch), **options} if _HASHLINE_HEADER.search(patch):
            body = patch.strip().removeprefix(PATCH_START).removesuffix(PATCH_END).strip()
            lines = [_HASHLINE_HEADER.sub(r"*** Update File: \1", body)]
        case {"path": str(path), "edits": [_, *_] as edits, **options} if all(map(_is_patch_entry, edits)):
            lines = [*_convert_patch_entry(path, edit) for edit in edits]
        case _:
            return arguments
    return {**options, "input": "\n".join([PATCH_START, *lines, PATCH_END])}


def _convert_script(script: str) -> Iterator[str]:
    """A directive other than a plain replacement stays visible as a header."""
    _, *fields = _SCRIPT_DIRECTIVE.split(script)
    sections = [*zip(fields[::3], fields[1::3], fields[2::3], strict=True), ("", "", "")]
    for (directive, argument, body), (next_directive, _, _) in pairwise(sections):
        if directive == "open":
            yield f"*** Update File: {argument}"
        elif directive != "rep":
            yield "@@" if directive == "find" else f"@@ {directive} {argument}".rstrip()
        marker = "+" if directive != "find" else "-" if next_directive.startswith("rep") else " "
        yield from (marker + line for line in body.splitlines())


def _is_patch_entry(edit: object) -> bool:
    return isinstance(edit, dict) and edit.keys() <= {"op", "rename", "diff"}


def _convert_patch_entry(path: str, edit: dict[str, Any]) -> Iterator[str]:
    action = _ACTIONS_BY_OPERATION.get(str(edit.get("op")), "Update")
    yield f"*** {action} File: {path}"
    if new_path := edit.get("rename"):
        yield f"*** Move to: {new_path}"
    yield from ("+" * (action == "Add") + line for line in str(edit.get("diff") or "").splitlines())
