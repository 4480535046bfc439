"""HTTP requests to a model server: authentication, the size limit, error statuses and truncated prompts."""

import hashlib
import hmac
import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from attrs import frozen

from oko.core.limits import MAX_MODEL_RESPONSE_BYTES
from oko.core.model import (
    AGENT_ID_VARIABLE,
    AGENT_SECRET_VARIABLE,
    ModelSettings,
    Prompt,
    get_brama_url,
    is_loopback,
)
from oko.core.text import truncate_to_line
from oko.io.model import ModelCallError

_RETRYABLE_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 529})  # 529 is Anthropic's "overloaded"
_MIN_TRUNCATED_TOKENS = 1000  # a lower count is a placeholder, or excludes cached tokens


@frozen
class Response:
    status: int
    headers: httpx.Headers
    body: str


class Endpoint:
    def __init__(self, settings: ModelSettings, env: Mapping[str, str]) -> None:
        assert settings.url
        self.base_url = settings.url
        self._env = env
        self._api_key = _read_key(settings, env)

    async def send_request(self, url: str, payload: Mapping[str, Any] | None = None) -> Response:
        """POSTs `payload` as JSON, or sends a GET if there is none. `url` is on the server of `base_url`."""
        method, content, headers = "GET", None, {}
        if payload is not None:
            method, content = "POST", json.dumps(payload).encode()
            headers = {"content-type": "application/json", **self._sign_request(content)}
        if self._api_key:
            headers["authorization"] = f"Bearer {self._api_key}"
        is_local = is_loopback(url)  # loopback bypasses proxies, and plain HTTP loads no certificates
        received_bytes = bytearray()
        try:
            async with (
                httpx.AsyncClient(
                    timeout=None, trust_env=not is_local, verify=not (is_local and url.startswith("http:"))
                ) as client,
                client.stream(method, url, content=content, headers=headers) as response,
            ):
                async for chunk in response.aiter_bytes():
                    received_bytes += chunk
                    if len(received_bytes) > MAX_MODEL_RESPONSE_BYTES:
                        raise ModelCallError(
                            f"sent more than the limit of {MAX_MODEL_RESPONSE_BYTES:,} bytes"
                        )
        except httpx.TransportError as error:
            raise ModelCallError(
                f"cannot be reached: {_describe_root_cause(error)}", retry_delay_seconds=0
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, ImportError, OSError) as error:
            raise ModelCallError(f"cannot be called: {error}") from None  # e.g. an invalid proxy or CA file
        return Response(response.status_code, response.headers, received_bytes.decode(errors="replace"))

    def redact_key(self, text: str) -> str:
        """A server may echo the key, and a failure's cause is stored and shown to agents."""
        for variant in (self._api_key, self._api_key.replace("/", "\\/")) if self._api_key else ():
            text = text.replace(variant, "[the key]")
        return text

    def raise_for_status(self, response: Response) -> None:
        if httpx.codes.is_success(response.status):
            return
        body = self.redact_key(response.body)
        try:
            error = json.loads(body)["error"]
            message, is_retryable = str(error["message"]), error.get("retryable")
        except ValueError, LookupError, TypeError, RecursionError:
            message, is_retryable = body, None
        if is_retryable is None:  # only Brama sets this field
            is_retryable = response.status in _RETRYABLE_STATUSES
        reason = truncate_to_line(message, 300) or httpx.codes.get_reason_phrase(response.status)
        raise ModelCallError(
            f"answered HTTP {response.status}: {reason}",
            retry_delay_seconds=_parse_retry_delay(response.headers) if is_retryable is True else None,
        )

    def build_format_error(self, response: Response) -> ModelCallError:
        body_excerpt = truncate_to_line(self.redact_key(response.body), 200)
        return ModelCallError(f"sent a response that is not a chat completion: {body_excerpt!r}")

    def _sign_request(self, content: bytes) -> dict[str, str]:
        """Brama's authentication headers. Omitted for a server that is known not to be Brama."""
        agent, secret = self._env.get(AGENT_ID_VARIABLE), self._env.get(AGENT_SECRET_VARIABLE)
        if not (agent and secret) or get_brama_url(self._env) not in (None, self.base_url):
            return {}
        timestamp = str(int(time.time()))
        signed_text = f"{agent}:{timestamp}:{hashlib.sha256(content).hexdigest()}"
        digest = hmac.new(secret.encode(errors="replace"), signed_text.encode(errors="replace"), "sha256")
        return {"x-agent-id": agent, "x-agent-timestamp": timestamp, "x-agent-signature": digest.hexdigest()}


def count_words(prompt: Prompt) -> int:
    return len(prompt.instructions.split()) + len(prompt.data.split())


def is_truncated(prompt: Prompt, token_count: int) -> bool:
    """`token_count` is the server's report. A complete prompt has at least one token for each word."""
    return _MIN_TRUNCATED_TOKENS <= token_count < count_words(prompt)


def _read_key(settings: ModelSettings, env: Mapping[str, str]) -> str | None:
    if settings.key_env is None:
        return None
    key = env.get(settings.key_env, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise ModelCallError(
            f"needs a key in {settings.key_env}, and Oko's environment has no usable one; export it and run "
            "`oko model probe`, which passes it to the service"
        )
    return key


def _parse_retry_delay(headers: httpx.Headers) -> float:
    """Seconds from `retry-after-ms`, else from `retry-after` as a number or an HTTP date, else 0."""
    for name, unit_seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (delay_seconds := float(headers[name]) * unit_seconds) < math.inf:
                return delay_seconds
    with suppress(KeyError, ValueError, OverflowError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return 0


def _describe_root_cause(error: BaseException) -> str:
    inner_error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    return (inner_error and _describe_root_cause(inner_error)) or str(error)
