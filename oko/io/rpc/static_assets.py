"""The dashboard's built files, and the headers that keep a browser from running anything else."""

import gzip
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self' {websocket_origin}; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types dompurify"
)
_CONTENT_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class DashboardAssets:
    """Read once, in full, so that an upgrade under a running service cannot mix two builds' files."""

    def __init__(self) -> None:
        directory = files("oko") / "dashboard"
        self._index_html = (directory / "index.html").read_text(encoding="utf-8")
        self._files = {f"/assets/{file.name}": file.read_bytes() for file in (directory / "assets").iterdir()}
        # Each file's name has its content's hash, and the index names the files that name the others.
        self.build_id = hashlib.sha256(self._index_html.encode()).hexdigest()[:12]

    def render_index(self) -> tuple[bytes, dict[str, str]]:
        content = self._index_html.format(build=self.build_id)
        return content.encode(), {"content-type": "text/html; charset=utf-8"}

    def get_file(self, path: str) -> tuple[bytes, dict[str, str]] | None:
        if path not in self._files:
            return None
        return _compress_file(self._files[path]), {
            "content-type": f"{_CONTENT_TYPES[PurePosixPath(path).suffix]}; charset=utf-8",
            "content-encoding": "gzip",
            "cache-control": "private, max-age=604800, immutable",
        }


@cache
def _compress_file(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=4)


@cache
def load_assets() -> DashboardAssets:
    return DashboardAssets()


def build_security_headers(websocket_origin: str) -> dict[str, str]:
    return {
        "content-security-policy": _CONTENT_SECURITY_POLICY.format(websocket_origin=websocket_origin),
        "cross-origin-opener-policy": "same-origin",
        "cross-origin-resource-policy": "same-origin",
        "referrer-policy": "no-referrer",
    }
