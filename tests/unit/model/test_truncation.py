"""A server that truncates prompts, behind a gateway that hides its native API."""

import pytest

from oko.core.model import ModelSettings, Prompt
from oko.io.model import ModelCallError
from oko.io.model.server import complete_prompt
from tests.support.ollama import BYTES_PER_TOKEN, MockOllama


@pytest.fixture
def gateway():
    received_prompts = []
    with MockOllama(received_prompts.append) as server:
        server.has_native_api, server.seen_prompts = False, received_prompts
        yield server


async def send_prompt(gateway, token_count):
    prompt = Prompt("Answer", "Rule", "x" * BYTES_PER_TOKEN * (token_count - 1), {})
    return await complete_prompt(ModelSettings(url=gateway.url, model="small"), prompt, {})


async def test_a_truncated_prompt_with_fewer_words_than_tokens_fails(gateway):
    with pytest.raises(ModelCallError, match="read only 4,096 tokens"):
        await send_prompt(gateway, 4200)


@pytest.mark.parametrize(("token_count", "expected_request_count"), [(2500, 1), (2048, 2), (4090, 2)])
async def test_a_complete_prompt_is_repeated_only_near_a_context_length(
    gateway, token_count, expected_request_count
):
    assert await send_prompt(gateway, token_count) == "null"
    assert len(gateway.seen_prompts) == expected_request_count
