"""The secrets of the web ports, and the user of a loopback connection."""

import hashlib
import hmac
import os
import secrets
from contextlib import suppress


def generate_secret() -> str:
    return secrets.token_hex(32)


def hash_secret(secret: str) -> str:
    """A secret is random, so it needs no salt. A lookup by hash leaks nothing of it through timing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def compute_proof(secret_hash: str, nonce: str) -> str:
    """Shows a page that its port is still Oko's, before the page sends its secret there."""
    return hmac.digest(secret_hash.encode(), nonce.encode(errors="replace"), "sha256").hex()


def is_another_user(port: int, peer_port: int) -> bool:
    """Whether Linux reports that the peer is another user's. Root's may be a relay, as under WSL."""
    port_suffixes = [f":{peer_port:04X}", f":{port:04X}"]
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(FileNotFoundError, PermissionError), open(table, encoding="ascii") as file:
            for row in map(str.split, file):
                if [row[1][-5:], row[2][-5:]] == port_suffixes and int(row[7]) not in (0, os.geteuid()):
                    return True
    return False
