"""Model backends. Each returns the response text for a `Prompt`, or raises `ModelCallError`."""


class ModelCallError(Exception):
    """One call failed. Its message completes "the model ..."."""

    def __init__(self, cause: str, *, retry_delay_seconds: float | None = None) -> None:
        super().__init__(cause)
        self.retry_delay_seconds = retry_delay_seconds  # a minimum; None if not retryable
