"""Fingerprints that identify a sent message in a transcript."""

import hashlib
import re
import unicodedata

INVISIBLE_CHARACTERS = re.compile(
    "[\u00ad\u034f\u061c\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff"
    "\U000e0000-\U000e0fff]"
)
_UNESCAPED_AT_SIGN = re.compile(r"(?<!\\)@")


def escape_at_signs(text: str) -> str:
    return _UNESCAPED_AT_SIGN.sub(r"\\@", text)


def compute_fingerprint(text: str) -> str:
    """Hashes a whole message, without the outer whitespace and invisible characters that harnesses drop."""
    visible_text = text if text.isascii() else INVISIBLE_CHARACTERS.sub("", text)
    return hashlib.blake2b(visible_text.strip().encode(errors="replace"), digest_size=16).hexdigest()


def matches_fingerprint(text: str, fingerprint: str) -> bool:
    """Whether `fingerprint` is of `text`, or of a form in which a harness records `text` when it is typed."""
    if compute_fingerprint(text) == fingerprint:
        return True
    # Stored fingerprints outlive a driver's `normalize_for_transcript`, so this lists every released form.
    composed_forms = (unicodedata.normalize("NFC", form) for form in (text, text.replace("\u200b", "")))
    return any(
        compute_fingerprint(form.replace("\t", tab)) == fingerprint
        for form in {text, escape_at_signs(text), *composed_forms}
        for tab in ("\t", " " * 3, " " * 4)
    )
