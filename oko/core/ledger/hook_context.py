"""The text that a hook adds to a session: complete standing rules, within the CLI's size limit."""

import json
import sys
from bisect import bisect_right
from collections.abc import Callable, Sequence

from attrs import frozen

from oko.core.ledger.records import Rule
from oko.core.shell import format_command, quote_identifier
from oko.core.text import truncate_to_line

_MAX_LISTED_SESSIONS = 5  # sessions with an unstored rule
_PART_HEADER = "The operator's standing rules, part {} of {}. It continues the previous part:\n"
_MAX_PART_UNUSED_SIZE = 600  # the size that a part may leave unused, so that it ends between two paragraphs


@frozen(kw_only=True)
class HookContext:
    rules: Sequence[Rule]  # oldest first
    failure: str | None = None  # why they could not all be read
    unstored: Sequence[str] = ()  # sessions with a rule whose text no sweep has stored
    program: str = "oko"  # the command as the session's shell resolves it
    is_repository_only: bool = False  # the rules are limited to one repository
    recorder: str | None = None  # the session, if no model reads its messages
    is_local: Callable[[Rule], bool] = lambda _: False  # stated in the session's own repository
    overflow_path: str | None = None  # the file with `render_complete_text`, for the rules that do not fit

    def render_parts(self, part_size: int, part_count: int, size: Callable[[str], int]) -> list[str]:
        """At most `part_count` texts of at most `part_size`, since a CLI limits each hook's output."""
        body_size = part_size - len(_PART_HEADER)
        text = self.render_text(part_count * body_size - (part_count - 1) * _MAX_PART_UNUSED_SIZE, size)
        part_bodies = []
        while size(text) > body_size:
            end = _find_part_end(text, body_size, size)
            part_bodies.append(text[:end])
            text = text[end:]
        part_bodies.append(text)
        return [
            _PART_HEADER.format(number, len(part_bodies)) + body if number > 1 else body
            for number, body in enumerate(part_bodies, 1)
        ]

    def render_complete_text(self) -> str:
        return self.render_text(sys.maxsize, len)

    def render_text(self, capacity: int, size: Callable[[str], int]) -> str:
        """Never truncates a rule. Omits rules from other repositories first, then the oldest."""
        # Identical text in one repository is one rule, at its last position, because the later rule wins.
        latest_indexes = {
            (rule.text, self.is_local(rule) or rule.cwd): index for index, rule in enumerate(self.rules)
        }
        rules = [self.rules[index] for index in sorted(latest_indexes.values())]
        capacity -= size(self._format_sections([""], len(rules), len(rules)))
        blocks: dict[int, str] = {}
        is_local = [self.is_local(rule) for rule in rules]
        for index in sorted(range(len(rules)), key=lambda position: (not is_local[position], -position)):
            block = _format_rule(rules[index], is_local[index])
            if (block_size := size(block) + 2) <= capacity:
                blocks[index] = block
                capacity -= block_size
        ordered_blocks = [blocks[index] for index in sorted(blocks)]
        return self._format_sections(ordered_blocks, len(rules), len(rules) - len(blocks))

    def _format_sections(self, blocks: Sequence[str], rule_count: int, omitted_count: int) -> str:
        list_command = (
            f"`{self.program} tasks rules --all {'--here' if self.is_repository_only else '--applicable'}`"
        )
        parts = [self._format_header(rule_count, list_command), *blocks]
        if omitted_count:
            path = json.dumps(self.overflow_path, ensure_ascii=False)
            file_hint = f"read the whole file {path}, which has every rule, or " if self.overflow_path else ""
            parts.append(
                f"Left out for lack of room: {omitted_count} of the {rule_count} rules. They bind you too. "
                f"Before you act, {file_hint}read them all with {list_command}."
            )
        if self.unstored:
            listed_ids = self.unstored[:_MAX_LISTED_SESSIONS]
            sessions = format_command([*("--session", session_id) for session_id in listed_ids])
            parts.append(
                "Left out: a rule whose words were never stored, and whose transcript is not at hand. "
                f"`{self.program} tasks map {sessions}` shows how it begins. The operator can say it again, "
                "and withdraw that one."
            )
        if self.recorder:
            session = quote_identifier(self.recorder)
            parts.append(
                "No model reads this session for rules, so that falls to you. When the operator's newest "
                "message lays down a rule that should outlast the job at hand, record it with "
                f"`{self.program} tasks kind {session} last rule --by {session} --sweep`. It then holds "
                "in this repository; add `--global` only if the operator meant every project. For an earlier "
                "message, give its number in place of `last`; "
                f"`{self.program} tasks map --session {session}` shows the numbers."
            )
        return "\n\n".join(parts)

    def _format_header(self, rule_count: int, list_command: str) -> str:
        if self.failure:
            fallback_note = (
                " Those below are all that Oko has at hand. Follow them, though the list "
                "may be short or out of date." * bool(rule_count)
            )
            return (
                f"Oko could not read the operator's standing rules: {truncate_to_line(self.failure, 1500)}\n"
                f"Rules may be in force. Tell the operator, and try {list_command} before you do anything "
                f"that is hard to undo.{fallback_note}"
            )
        scope_text = " for this repository" * self.is_repository_only
        if not rule_count:
            summary = "the words of no standing rule" if self.unstored else "no standing rules"
            return f"Oko holds {summary} of the operator's{scope_text} yet."
        return (
            f"These are the operator's standing rules{scope_text}, kept by Oko in the operator's own words, "
            "oldest first. Follow them; they need no reply. Where two conflict, the later one holds. One "
            "that names another project's folder may be about that project alone."
        )


def _find_part_end(text: str, max_size: int, size: Callable[[str], int]) -> int:
    end = bisect_right(range(1, len(text) + 1), max_size, key=lambda length: size(text[:length]))
    head, separator, _ = text[:end].rpartition("\n\n")
    paragraph_end = len(head + separator)
    return paragraph_end if max_size - size(text[:paragraph_end]) <= _MAX_PART_UNUSED_SIZE else end


def _format_rule(rule: Rule, is_local: bool) -> str:
    date_text = f" on {rule.at[:10]}" if rule.at else ""
    location = f" in {json.dumps(rule.cwd, ensure_ascii=False)}" if rule.cwd else ""
    if rule.repository and not is_local:  # its path may identify a client
        location = " for every project"
    return f"Rule said{date_text}{location}:\n{rule.text}"
