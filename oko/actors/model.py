"""The single entry point for model queries.

class Mood(ModelResponse):
    cheerful: bool

MOOD = PromptTemplate("Say whether the message is cheerful.", Mood)
mood = await model_client.query_model(MOOD, {"message": text})
"""

import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from importlib import import_module

import trio
from attrs import frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, Ref, detached
from oko.actors.state.fleet import FleetState
from oko.core.errors import Refusal
from oko.core.limits import MAX_MODEL_TIMEOUT_SECONDS
from oko.core.model import (
    ModelNotConfiguredError,
    ModelResponse,
    ModelSettings,
    Prompt,
    PromptTemplate,
    load_settings_from_env,
)
from oko.core.times import format_time
from oko.io.model import ModelCallError, headless
from oko.io.model.settings import load_model_settings
from oko.io.registers.model_calls import count_call
from oko.io.storage.config import Config
from oko.io.system.home import Home
lazy from oko.io.model import server

_RETRY_DELAYS_SECONDS = (0.25, 0.5)  # before the second and the third attempt


@frozen
class ModelClient:
    _fleet: FleetState
    _model: Ref[ModelActor]

    async def query_model[A: ModelResponse](
        self,
        template: PromptTemplate[A],
        data: Mapping[str, object],
        *,
        background_sessions: Collection[str] | None = None,
        check: Callable[[A], str | None] = lambda _: None,
    ) -> A:
        """Returns the response about `data`. Raises `Refusal`; `ModelNotConfiguredError` if none is set.

        A background call passes `background_sessions`, the sessions whose text is in `data`.
        `check` returns an error that the schema cannot detect, such as an id that was not in `data`.
        """
        for session in background_sessions or ():
            if session not in self._fleet.roles:
                label = self._fleet.get_label(session)
                raise Refusal(f"session {label} has no role, so its text goes to the model only when asked")
        settings, output = await self._model.ask(
            ModelActor.complete_prompt, template.build_prompt(data), background_sessions is not None
        )
        try:
            response = template.parse_response(output)
            if check_error := check(response):
                raise ValueError(check_error)
        except ValueError as error:
            raise Refusal(
                f"the model {settings} answered outside the schema: {error}; try again, or choose another "
                "with `oko model set`"
            ) from error
        return response


def get_current_date() -> str:
    return format_time(time.time())[:10]


class ModelActor(Actor):
    ask_timeout_seconds = 3 * MAX_MODEL_TIMEOUT_SECONDS  # each call has its own shorter timeout

    def __init__(self, home: Home, config: Config, store: RegisterStore) -> None:
        self._home = home
        self._config = config
        self._store = store
        self._env: Mapping[str, str] = dict(os.environ)
        self._capacity_limiter = trio.CapacityLimiter(1)
        self._background_limiter = trio.CapacityLimiter(1)

    def merge_environment(self, env: Mapping[str, str]) -> None:
        """Merges the operator's variables, which may hold a key that the service started without."""
        self._env = {**self._env, **env}

    def reset_environment(self) -> None:
        self._env = dict(os.environ)

    def has_variable(self, variable: str) -> bool:
        return bool(self._env.get(variable))

    def get_settings(self) -> ModelSettings | None:
        return load_model_settings(self._home) or load_settings_from_env(self._env)

    @detached
    async def complete_prompt(self, prompt: Prompt, is_background: bool) -> tuple[ModelSettings, str]:
        if (settings := self.get_settings()) is None:
            raise ModelNotConfiguredError
        self._capacity_limiter.total_tokens = settings.concurrent_calls
        # One is reserved for commands.
        self._background_limiter.total_tokens = max(1, settings.concurrent_calls - 1)
        async with self._background_limiter if is_background else nullcontext():
            try:
                with trio.move_on_after(settings.deadline):
                    async with self._capacity_limiter:
                        return settings, await self._call_with_retries(settings, prompt, is_background)
            except ModelCallError as error:
                raise Refusal(f"the model {settings} {error}; `oko model probe` tries it again") from None
        raise Refusal(
            f"the model {settings} did not answer within {settings.deadline:g} s; "
            "`oko model set --deadline <seconds>` raises the timeout"
        )

    async def _call_with_retries(self, settings: ModelSettings, prompt: Prompt, is_background: bool) -> str:
        for min_delay_seconds in _RETRY_DELAYS_SECONDS:
            try:
                return await self._call_model_once(settings, prompt, is_background)
            except ModelCallError as error:
                retry_at = trio.current_time() + max(error.retry_delay_seconds or 0, min_delay_seconds)
                if error.retry_delay_seconds is None or retry_at >= trio.current_effective_deadline():
                    raise
            await trio.sleep_until(retry_at)
        return await self._call_model_once(settings, prompt, is_background)

    async def _call_model_once(self, settings: ModelSettings, prompt: Prompt, is_background: bool) -> str:
        if self.get_settings() is None:
            raise ModelNotConfiguredError  # the settings were cleared while this call waited
        await self._store.write(count_call, get_current_date(), settings, is_background)
        if settings.harness:
            return await headless.complete_prompt(settings, prompt, self._env, self._config)
        # httpx takes a fifth of a second to load, and this loop echoes keys.
        await trio.to_thread.run_sync(import_module, "oko.io.model.server")
        return await server.complete_prompt(settings, prompt, self._env)
