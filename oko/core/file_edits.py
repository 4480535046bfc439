"""The file edits in a tool call's arguments."""

import re
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from oko.core.diffs import FileReader, Replacement, format_edit_diff, format_write_diff

PATH_KEYS = ("file_path", "path")
_SCRIPT_REPLACEMENT = re.compile(
    r"(?:@@:open (?P<path>.+)\n)?@@:find\n(?P<old>(?:(?!@@:).*\n)+)@@:rep\n(?P<new>(?:(?!@@:).*\n)*)"
)


@frozen
class FileEdit:
    path: str
    replacements: Sequence[Replacement] = ()
    content: str | None = None  # set if the whole file is written

    def format_diff(self, read_file: FileReader | None) -> list[str]:
        """The first two lines name the file."""
        if self.content is None:
            return format_edit_diff(self.path, self.replacements, read_file)
        return format_write_diff(self.path, self.content, read_file)


def find_path_key(arguments: dict[str, Any]) -> str | None:
    return next((key for key in PATH_KEYS if key in arguments), None)


def pop_edits(arguments: dict[str, Any]) -> list[FileEdit]:
    """Removes the arguments that the edits replace, except the path."""
    path = str(arguments[path_key]) if (path_key := find_path_key(arguments)) else None
    match arguments:
        case {"input": str(script)} if replacements_by_path := _parse_edit_script(script):
            del arguments["input"]
            return [FileEdit(*item) for item in replacements_by_path.items()]
        case {"content": str(content)} | {"file_text": str(content)} if path:
            del arguments["content" if arguments.get("content") == content else "file_text"]
            return [FileEdit(path, content=content)]
        case {"edits": [_, *_] as edits} if path and all(map(_parse_replacement, edits)):
            del arguments["edits"]
            return [FileEdit(path, list(filter(None, map(_parse_replacement, edits))))]
        case _ if path and (replacement := _parse_replacement(arguments)):
            for key in ("old_string", "new_string", "oldText", "newText", "old_str", "new_str"):
                arguments.pop(key, None)
            return [FileEdit(path, [replacement])]
    return []


def _parse_replacement(edit: object) -> Replacement | None:
    """In the keys of Claude Code, pi or Copilot CLI."""
    match edit:
        case {"old_string": str(old_text), "new_string": str(new_text), **options}:
            return Replacement(old_text, new_text, options.get("replace_all") is True)
        case {"oldText": str(old_text), "newText": str(new_text)} | {
            "old_str": str(old_text),
            "new_str": str(new_text),
        }:
            return Replacement(old_text, new_text)
    return None


def _parse_edit_script(script: str) -> dict[str, list[Replacement]]:
    """By path. Empty unless all of `script`, the input of OMP's edit tool, is single replacements."""
    replacements: dict[str, list[Replacement]] = {}
    path, offset, script = None, 0, script.removesuffix("\n") + "\n"
    while offset < len(script):
        if not (match := _SCRIPT_REPLACEMENT.match(script, offset)) or not (path := match["path"] or path):
            return {}
        replacements.setdefault(path, []).append(Replacement(match["old"], match["new"]))
        offset = match.end()
    return replacements
