"""Ollama's native chat API.

Its OpenAI-compatible API silently truncates a prompt to the context length, 4,096 tokens by default, and has
no parameter for either. The native API can refuse to truncate, and can load the model with a longer context.
"""

import msgspec

from oko.core.model import Prompt
from oko.io.model import ModelCallError
from oko.io.model.endpoint import Endpoint, is_truncated

_RESPONSE_TOKENS = 4096  # reserved for the answer, reasoning included
_DEFAULT_CONTEXT_LENGTH = 4096


class _LoadedModel(msgspec.Struct):
    name: str
    context_length: int = 0


class _LoadedModels(msgspec.Struct):
    models: list[_LoadedModel]


class _Message(msgspec.Struct):
    content: str


class _ChatResponse(msgspec.Struct):
    message: _Message
    done_reason: str = "stop"
    prompt_eval_count: int = 0


async def complete_if_ollama(endpoint: Endpoint, model: str, prompt: Prompt) -> str | None:
    """Returns None, without having sent the prompt, if the server does not offer Ollama's API."""
    api_url = f"{endpoint.base_url.removesuffix('/v1')}/api"
    try:
        listing = await endpoint.send_request(f"{api_url}/ps")
        loaded_models = msgspec.json.decode(listing.body, type=_LoadedModels).models
    except ModelCallError, msgspec.DecodeError, RecursionError:
        return None
    # Any other context length than the loaded one makes Ollama reload the model.
    names = (model, f"{model}:latest")
    loaded_length = next(
        (loaded_model.context_length for loaded_model in loaded_models if loaded_model.name in names), 0
    )
    for context_length in _list_context_lengths(prompt, loaded_length):
        payload = {
            "model": model,
            "messages": prompt.build_messages(),
            "format": prompt.schema,
            "options": {"temperature": 0} | ({"num_ctx": context_length} if context_length else {}),
            **dict.fromkeys(("stream", "truncate", "shift"), False),
        }
        response = await endpoint.send_request(f"{api_url}/chat", payload)
        if response.status in (400, 413) and "context" in response.body:
            continue
        endpoint.raise_for_status(response)
        try:
            chat_response = msgspec.json.decode(response.body, type=_ChatResponse)
        except msgspec.DecodeError, RecursionError:
            raise endpoint.build_format_error(response) from None
        # An older server ignores `truncate`, and truncates the prompt to its context.
        token_count = chat_response.prompt_eval_count
        is_context_full = token_count == (context_length or _DEFAULT_CONTEXT_LENGTH)
        if not (
            chat_response.done_reason == "length" or is_context_full or is_truncated(prompt, token_count)
        ):
            return chat_response.message.content
    raise ModelCallError(
        f"cannot fit a prompt of {prompt.count_bytes():,} bytes and its answer in its context; "
        "choose a model with a longer context"
    )


def _list_context_lengths(prompt: Prompt, loaded_length: int) -> list[int]:
    """The lengths to try in order: the loaded one (0 for the default), an estimate, and an upper bound."""
    token_counts = (prompt.count_bytes() // 3, prompt.count_bytes())
    powers_of_two = {1 << (count + _RESPONSE_TOKENS).bit_length() for count in token_counts}
    return [loaded_length, *sorted(length for length in powers_of_two if length > loaded_length)]
