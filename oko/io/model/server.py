"""Chat completions from Brama, or from any OpenAI-compatible server. Import it only to make a call."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from attrs import evolve

from oko.core.model import COMPLETIONS_PATH, ModelSettings, Prompt
from oko.core.text import truncate_to_line
from oko.io.model import ModelCallError
from oko.io.model.endpoint import Endpoint, Response, count_words, is_truncated
from oko.io.model.ollama import complete_if_ollama

# Some reasoning models accept no temperature, and some servers no schema. The prompt includes the schema too.
# Each parameter has the names by which an error may refer to it.
_OPTIONAL_PARAMETERS = {
    "temperature": ("temperature",),
    "response_format": ("response_format", "json_schema"),
}
_VALIDATION_STATUSES = (400, 422)
_PADDING_TEXT = "\n" + " ." * 32


async def complete_prompt(settings: ModelSettings, prompt: Prompt, env: Mapping[str, str]) -> str:
    assert settings.model
    endpoint = Endpoint(settings, env)
    # Ollama serves plain HTTP. An HTTPS server is probed only once its response has identified it as Ollama.
    is_plain_http = endpoint.base_url.startswith("http:")
    if is_plain_http and (text := await complete_if_ollama(endpoint, settings.model, prompt)) is not None:
        return text
    response = await _request_completion(endpoint, settings.model, prompt)
    try:
        completion = json.loads(response.body)
        first_choice = completion["choices"][0]
        message = first_choice["message"]
        answer = _extract_text(message.get("content"))
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise endpoint.build_format_error(response) from None
    is_ollama = completion.get("system_fingerprint") == "fp_ollama"
    if is_ollama and (text := await complete_if_ollama(endpoint, settings.model, prompt)) is not None:
        return text
    await _check_prompt_not_truncated(endpoint, settings.model, prompt, _parse_token_count(response))
    if first_choice.get("finish_reason") == "length" and not answer.rstrip().endswith(("}", "```")):
        raise ModelCallError(
            "reached its token limit before it finished the answer; raise the server's context length"
        )
    if not answer:
        refusal_text = endpoint.redact_key(str(message.get("refusal") or message))
        raise ModelCallError(f"gave no answer: {truncate_to_line(refusal_text, 200)}")
    return answer


async def _request_completion(endpoint: Endpoint, model: str, prompt: Prompt) -> Response:
    # Brama rejects unknown keys, and all servers support these.
    payload: dict[str, Any] = {
        "model": model,
        "messages": prompt.build_messages(),
        "temperature": 0,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": prompt.name, "schema": prompt.schema, "strict": True},
        },
    }
    while True:
        response = await endpoint.send_request(endpoint.base_url + COMPLETIONS_PATH, payload)
        rejected_parameters = [
            parameter
            for parameter, names in _OPTIONAL_PARAMETERS.items()
            if parameter in payload and any(name in response.body for name in names)
        ]
        if not (response.status in _VALIDATION_STATUSES and rejected_parameters):
            endpoint.raise_for_status(response)
            return response
        del payload[rejected_parameters[0]]


def _extract_text(content: Any) -> str:
    """`content` is a string, null, or a list of parts of which only the `text` ones are the answer."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part["type"] == "text")


def _parse_token_count(response: Response) -> int:
    """The prompt's token count, or 0 if the server reports none."""
    with suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return int(json.loads(response.body)["usage"]["prompt_tokens"])
    return 0


async def _check_prompt_not_truncated(
    endpoint: Endpoint, model: str, prompt: Prompt, token_count: int
) -> None:
    """A gateway may hide a server that truncates. A longer prompt then has no more tokens."""
    was_truncated = is_truncated(prompt, token_count)
    if not was_truncated and _is_near_context_length(token_count):
        padded_prompt = evolve(prompt, instructions=prompt.instructions + _PADDING_TEXT)
        padded_response = await _request_completion(endpoint, model, padded_prompt)
        was_truncated = _parse_token_count(padded_response) == token_count
    if was_truncated:
        raise ModelCallError(
            f"read only {token_count:,} tokens of a prompt of {count_words(prompt):,} words; raise the "
            "server's context length (OLLAMA_CONTEXT_LENGTH for Ollama)"
        )


def _is_near_context_length(token_count: int) -> bool:
    """Context lengths are round numbers. The count may differ from one by a few special tokens."""
    return 2000 <= token_count < 2**32 and any(
        abs(math.remainder(token_count, unit)) <= 8 for unit in (1000, 1024)
    )
