"""Search semantics. Each word or quoted phrase must occur literally, case-insensitively."""

import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from string import punctuation, whitespace
from typing import Any

from attrs import frozen

from oko.core.entries import Entry, Kind, ReadError
from oko.core.errors import UsageError
from oko.core.limits import MAX_SEARCH_CHARACTERS
from oko.core.transcripts.tool_calls import get_script, unescape_script

_SNIPPET_PREFIX_CHARACTERS, _SNIPPET_LENGTH = 60, 240
_MAX_HITS_EXAMINED = 100
_WORD_SEPARATORS = punctuation + whitespace
_ASCII_BYTES = bytes(range(128))
# Scripts that put no spaces between words: Thai, Lao, Myanmar, Khmer, kana, Han, Hangul. Also the symbols
# and emoji, since SQLite treats the newer ones as letters.
_UNSPACED_SCRIPT = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u23f4-\u23ff\u2e80-\ud7af\ue000-\ufaff\uff66-\uff9f"
    "\U0001f300-\U0003ffff]+"
)
_COLOUR_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_SINGLE_QUOTES, _DOUBLE_QUOTES = "'\u2018\u2019\u201a", '"\u201c\u201d\u201e\u00ab\u00bb'
_QUERY_TERM = re.compile(
    "".join(rf"[{quotes}](.+?)[{quotes}](?!\S)|" for quotes in (_DOUBLE_QUOTES, _SINGLE_QUOTES)) + r"(\S+)"
)
_CHARACTER_RUN = re.compile(r" |\w+|[^\w ]+")
_MARKDOWN_DELIMITERS = "*`~"


def get_searchable_text(entry: Entry) -> str:
    """Returns the entry's text, with the tool name and arguments of each call."""
    if not entry.calls:
        return entry.text
    parts = [entry.text] if entry.text else []
    for call in entry.calls:
        script = get_script(call)
        parts += (call.tool, *_iter_values(unescape_script(script) if script else call.arguments))
    return " ".join(parts)


def compute_entry_checksum(entry: Entry) -> int:
    """With its time, this identifies an entry in its thread."""
    call_ids = [entry.call or "", *(call.id for call in entry.calls)]
    return zlib.crc32(" ".join([entry.kind, *call_ids, entry.text]).encode(errors="replace"))


def _iter_values(arguments: Any) -> Iterator[str]:
    if isinstance(arguments, dict | list):
        for value in arguments.values() if isinstance(arguments, dict) else arguments:
            yield from _iter_values(value)
    elif arguments is not None:
        yield str(arguments)


def normalize_for_index(text: str) -> str:
    """Prepares `text` for indexing, with each character of an unspaced script as a word."""
    if "\x1b" in text:
        text = _COLOUR_ESCAPE.sub(" ", text)  # its last letter would join the next word
    # Most non-ASCII text has only a few arrows, and removing the ASCII is faster than searching it.
    if text.isascii() or not _UNSPACED_SCRIPT.search(text.encode().translate(None, _ASCII_BYTES).decode()):
        return text
    return _UNSPACED_SCRIPT.sub(lambda run: f" {' '.join(run[0])} ", text)


@frozen
class SearchMatch:
    session: str
    at: str | None
    kind: Kind
    text: str  # a snippet
    agent: str | None
    copied: bool
    name: str | None = None  # the session's, if it has run in a broker terminal
    host: str | None = None  # None for this machine
    title: str | None = None  # the session's, if the request asks for titles
    checksum: int | None = None  # for `sessions.page`


@frozen
class SearchQuery:
    terms: tuple[str, ...]  # words, and phrases without their quotes
    patterns: tuple[re.Pattern[str], ...]

    @classmethod
    def parse(cls, text: str) -> SearchQuery:
        if len(text) > MAX_SEARCH_CHARACTERS:
            raise UsageError(
                f"a search takes at most {MAX_SEARCH_CHARACTERS} characters; this one has {len(text)}"
            )
        if not any(map(str.isalnum, text)):
            raise UsageError(f"a search needs a word with a letter or a digit in it; got {text!r}")
        term_matches = _QUERY_TERM.finditer(" ".join(text.replace("\0", " ").split()))
        stripped_terms = ("".join(term_match.groups("")).strip() for term_match in term_matches)
        terms = tuple(dict.fromkeys(filter(None, stripped_terms)))
        return cls(terms, tuple(map(_compile_term, terms)))

    def extract_snippet(self, text: str) -> str | None:
        """Returns the text around the first term, on one line; None unless every term occurs."""
        if not (snippet := self._find_snippet(text)) and "\x1b" in text:
            # A compiler colours each part of `a.ts:12` separately.
            snippet = self._find_snippet(_COLOUR_ESCAPE.sub("", text))
        return snippet or None

    def _find_snippet(self, text: str) -> str | None:
        matches = [pattern.search(text) for pattern in self.patterns]
        if not all(matches):
            return None
        search_hit = next(filter(None, matches))
        for candidate in islice(search_hit.re.finditer(text, search_hit.start()), _MAX_HITS_EXAMINED):
            start, end = candidate.span()
            if not (text[start - 1 : start] + text[end : end + 1]).strip(_WORD_SEPARATORS):
                search_hit = candidate  # prefer a whole-word match
                break
        start = max(search_hit.start() - _SNIPPET_PREFIX_CHARACTERS, 0)
        end = max(start + _SNIPPET_LENGTH, search_hit.end())
        return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))


def _compile_term(term: str) -> re.Pattern[str]:
    """Straight and curly quotes are equal. A phrase may span lines, and the markdown that a page hides."""
    parts: list[str] = []
    for run in _CHARACTER_RUN.findall(term):
        if parts and " " in term and run[0] not in _MARKDOWN_DELIMITERS:
            parts.append(f"[{_MARKDOWN_DELIMITERS}]*+")
        parts += [r"\s++"] if run == " " else map(_escape_character, run)
    return re.compile("".join(parts), re.IGNORECASE)


def _escape_character(character: str) -> str:
    classes = (f"[{quotes}]" for quotes in (_SINGLE_QUOTES, _DOUBLE_QUOTES) if character in quotes)
    return next(classes, re.escape(character))


@frozen
class IndexProgress:
    """Indexing progress, in transcript bytes."""

    done: int
    total: int


@frozen
class SearchResults:
    matches: Sequence[SearchMatch]
    more: bool  # the limit truncated the matches
    indexing: IndexProgress | None  # set while the index lacks some transcripts
    unread: Sequence[ReadError]
    terms: Sequence[str] = ()  # of the query
