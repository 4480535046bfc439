"""Generates transcripts shaped like real ones.

The proportions were measured on 15 MB of public transcripts. Claude Code wrote 86% of those bytes. A quarter
of them are searchable text, two thirds of it tool results; the rest is metadata, signatures, images and
second copies of results. Their 425,000 words of Claude Code text contain 11,000 distinct words.
"""

import base64
import itertools
import math
import os
import random
import time
import uuid
from pathlib import Path

from tests.support.transcripts.writers import (
    WRITER_CLASSES,
    ClaudeWriter,
    CodexWriter,
    OmpWriter,
    PiWriter,
    TranscriptWriter,
)

_CORPUS_SEED = 1
_WRITER_CLASSES = [ClaudeWriter] * 17 + [CodexWriter, OmpWriter, PiWriter]
_PRICED_MODEL_FIELD = b'"model":"claude-sonnet-4-5-20250929"'
_VOCABULARY_SIZE = 600_000
_WORDS_PER_POOL = 1_500_000
_MEGABYTES_PER_POOL = 117
_SHELL_COMMANDS = ("git status", "git diff", "pytest -q", "npm test", "rg", "sed -n 1,200p", "cat", "python")
_WORD_SEPARATORS = (
    [" "] * 150 + ["\n    "] * 22 + [".", "_", "(", "), ", "/", ": ", "-", '="', '" '] * 5 + ["→"]
)


class TextGenerator:
    """Synthetic words with a Zipf distribution, separated by the punctuation of prose and code."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        syllables = [onset + vowel for onset in ["", *"bcdfghklmnprstvw", "st", "tr"] for vowel in "aeiou"]
        self.words = [
            "".join(self.random.choices(syllables, k=2 + (rank > 30) + (rank > 3000) + (rank > 50_000)))
            for rank in range(_VOCABULARY_SIZE)
        ]
        self._cumulative_weights = list(
            itertools.accumulate((rank + 20) ** -1.5 for rank in range(_VOCABULARY_SIZE))
        )
        self._base64_pool = base64.b64encode(self.random.randbytes(3_000_000)).decode()
        self._text_pool = ""

    def refill_pool(self) -> None:
        words = self.random.choices(self.words, cum_weights=self._cumulative_weights, k=_WORDS_PER_POOL)
        self._text_pool = "".join(
            map(str.__add__, words, self.random.choices(_WORD_SEPARATORS, k=_WORDS_PER_POOL), strict=False)
        )

    def sample_text(self, median_length: int, mean_length: int) -> str:
        return self._sample_slice(self._text_pool, median_length, mean_length)

    def sample_base64(self, median_length: int, mean_length: int) -> str:
        return self._sample_slice(self._base64_pool, median_length, mean_length)

    def _sample_slice(self, text_pool: str, median_length: int, mean_length: int) -> str:
        sigma = math.sqrt(2 * math.log(mean_length / median_length))
        length = min(
            int(self.random.lognormvariate(math.log(median_length), sigma)) + 8,
            60 * mean_length,
            len(text_pool) // 2,
        )
        start = self.random.randrange(len(text_pool) - length)
        return text_pool[start : start + length]


def write_session(writer: TranscriptWriter, generator: TextGenerator, size: int) -> None:
    random_float = generator.random.random
    written_bytes = 0
    while written_bytes < size:
        writer.add_user_message(generator.sample_text(116, 904))
        for _ in range(generator.random.randint(1, 16)):
            if random_float() < 0.25:
                writer.add_thinking(generator.sample_text(186, 438), generator.sample_base64(600, 1000))
            call = f"toolu_{writer.generate_id()}"
            writer.add_tool_call(
                call, f"{generator.random.choice(_SHELL_COMMANDS)} {generator.sample_text(124, 578)}"
            )
            if isinstance(writer, ClaudeWriter):
                if random_float() < 0.5:
                    writer.add_assistant_record(
                        {"type": "text", "text": generator.sample_text(128, 678)}, "tool_use"
                    )
                file_copy = (
                    {"originalFile": generator.sample_text(5000, 12_000)} if random_float() < 0.25 else {}
                )
                image = {"image": generator.sample_base64(150_000, 200_000)} if random_float() < 0.01 else {}
                writer.add_tool_result(
                    call, generator.sample_text(531, 2130), error=random_float() < 0.08, **file_copy, **image
                )
            else:
                writer.add_tool_result(call, generator.sample_text(531, 2130), error=random_float() < 0.08)
        writer.add_answer(generator.sample_text(128, 678))
        writer.unsaved_bytes = writer.unsaved_bytes.replace(b'"model":"model-1"', _PRICED_MODEL_FIELD)
        written_bytes += len(writer.unsaved_bytes)
        writer.save()


def generate_corpus(
    home: Path, session_count: int = 300, megabytes: int = 350, live_fraction: float = 0.1
) -> TextGenerator:
    """`live_fraction` of the sessions are dated within the last day."""
    generator = TextGenerator(_CORPUS_SEED)
    session_weights = [generator.random.lognormvariate(0, 1.1) for _ in range(session_count)]
    size_factor = megabytes * 1e6 / sum(session_weights)
    for index, session_weight in enumerate(session_weights):
        if index % (session_count * _MEGABYTES_PER_POOL // megabytes) == 0:
            generator.refill_pool()
        is_live = index < session_count * live_fraction
        age_seconds = (
            generator.random.uniform(2, 20) * 3600 if is_live else generator.random.uniform(2, 60) * 86400
        )
        session = str(uuid.UUID(int=generator.random.getrandbits(128), version=4))
        writer_class = generator.random.choice(_WRITER_CLASSES)
        writer = writer_class(home, session, cwd=f"/srv/project{index % 12}", now=time.time() - age_seconds)
        write_session(
            writer,
            generator,
            int(session_weight * size_factor) - 50_000 * (session_weight * size_factor > 100_000),
        )
        os.utime(writer.path, (min(writer.now, time.time()),) * 2)
    return generator


def write_large_session(home: Path, megabytes: int) -> None:
    """Writes a Claude Code session with the id `long`."""
    generator = TextGenerator(_CORPUS_SEED)
    generator.refill_pool()
    write_session(ClaudeWriter(home, "long"), generator, megabytes * 10**6)


def write_old_sessions(home: Path, session_count: int) -> None:
    for index in range(session_count):
        writer = (
            WRITER_CLASSES[index % len(WRITER_CLASSES)](home)
            .add_user_message("Old work.")
            .add_answer("Done.")
            .save()
        )
        os.utime(writer.path, (writer.now, writer.now))


def get_sample_words() -> list[str]:
    """Returns the vocabulary's most frequent word, a mid-frequency word and a rare word."""
    words = TextGenerator(_CORPUS_SEED).words
    return [words[rank] for rank in (0, 2000, 20_000)]
