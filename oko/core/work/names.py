"""The name and the port of a worktree."""

import re
import secrets
import unicodedata
import zlib
from collections.abc import Container, Iterator, Sequence
from itertools import count

from oko.core.errors import Refusal, UsageError

PORTS_PER_WORKTREE = 10
_PORT_RANGE = range(10_000, 20_000, PORTS_PER_WORKTREE)
_MAX_WORD_COUNT, _MAX_DERIVED_CHARACTERS = 3, 28
_FALLBACK_NAME = "task"
_STOP_WORDS = frozenset(
    """a all also an and any are as at be but by can could do does for from i if in into is it its me my new
    no not of oko on operator or our please s should so some t that the their then there these this to up us
    we when where which why will with would you your""".split()  # noqa: SIM905 (a list would take 60 lines)
)
_GENERIC_VERBS = frozenset(
    {"add", "build", "change", "create", "fix", "implement", "make", "update", "write"}
)


def generate_workspace_id() -> str:
    return f"w{secrets.token_hex(5)}"


def derive_name(text: str) -> str:
    """Returns the first significant words of the first sentence: `parser` for "Fix the parser"."""
    first_sentence = re.split(r"[.!?:]\s|\n", text.strip()[:400])[0]
    characters = unicodedata.normalize("NFKD", first_sentence.casefold())
    unaccented_text = "".join(character for character in characters if not unicodedata.combining(character))
    words = [word for word in re.findall("[a-z0-9]+", unaccented_text) if word not in _STOP_WORDS]
    if len(words) > 1 and words[0] in _GENERIC_VERBS:
        del words[0]
    names = ("-".join(words[:word_count]) for word_count in range(_MAX_WORD_COUNT, 0, -1))
    return next((name for name in names if 0 < len(name) <= _MAX_DERIVED_CHARACTERS), _FALLBACK_NAME)


def iter_numbered_names(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def derive_attempt_names(name: str, harnesses: Sequence[str]) -> list[str]:
    """Several agents get `name` with a suffix: the harness, and an ordinal if that harness is repeated."""
    if len(harnesses) == 1:
        return [name]
    return [
        f"{name}-{harness}" + f"-{harnesses[: index + 1].count(harness)}" * (harnesses.count(harness) > 1)
        for index, harness in enumerate(harnesses)
    ]


def validate_worktree_name(name: str) -> None:
    """The name is part of a path and of a ref."""
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise UsageError(f"a worktree's name is up to 64 letters, digits, '_' and '-'; got {name!r:.80}")


def select_port(path: str, used_ports: Container[int]) -> int:
    """Returns the first of PORTS_PER_WORKTREE ports. It depends only on `path`, unless that block is used."""
    start_index = zlib.crc32(path.encode())
    for offset in range(len(_PORT_RANGE)):
        if (port := _PORT_RANGE[(start_index + offset) % len(_PORT_RANGE)]) not in used_ports:
            return port
    raise Refusal(
        f"there are already {len(_PORT_RANGE):,} worktrees, which is the limit; `oko rm` removes one"
    )
