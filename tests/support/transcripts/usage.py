"""Writers of usage records."""


def add_usage_record(codex, response_id, input_tokens=10, output_tokens=5):
    usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return codex.record("token_usage_record", response_id=response_id, usage=usage)


def add_claude_response(claude, response_id, *, model="claude-sonnet-4-5", record_fields=None, **usage):
    message = {"id": response_id, "model": model, "content": [{"type": "text", "text": "ok"}], "usage": usage}
    return claude.record("assistant", message=message, **record_fields or {})


def add_token_count(codex, input_tokens, *, context_window=None, rate_limits=None, **usage):
    """Each call must have other counts than the last, or it is a repeated event."""
    usage = {"input_tokens": input_tokens, **usage}
    counts = {"total_token_usage": usage, "last_token_usage": usage, "model_context_window": context_window}
    return codex.add_event("token_count", info=counts, rate_limits=rate_limits)
