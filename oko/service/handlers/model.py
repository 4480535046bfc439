"""Handlers that configure and probe the model."""

import os
import time
from collections.abc import Mapping

from attrs import asdict, evolve, frozen

from oko.actors.governance.settlement import SettlementActor
from oko.actors.ledger.history_marker import HistoryMarker
from oko.actors.model import ModelActor, ModelClient, get_current_date
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.api.model import EnvironmentRequest, Model, ModelStatus, ProbeModelResponse, SetModelRequest
from oko.api.operation import NoParameters
from oko.core.errors import Refusal, UsageError
from oko.core.model import (
    BRAMA_MODEL,
    BRAMA_TOKEN_VARIABLE,
    ModelResponse,
    ModelSettings,
    ModelUsage,
    PromptTemplate,
    get_brama_url,
    normalize_base_url,
    validate_model_settings,
)
from oko.core.times import format_time
from oko.io.model import ModelCallError
from oko.io.model.headless import HEADLESS_RUNNERS, resolve_command
from oko.io.model.settings import delete_model_settings, load_model_settings, save_model_settings
from oko.io.registers.model_calls import get_daily_usage
from oko.io.storage.config import Config
from oko.io.storage.formats import NewerFormatError
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.registry import handles


@frozen
class ModelHandlers:
    _home: Home
    _config: Config
    _store: RegisterStore
    _model: Ref[ModelActor]
    _settlement_actor: Ref[SettlementActor]
    _model_client: ModelClient
    _history_marker: HistoryMarker

    @handles(Model.set)
    async def set_model(self, context: RequestContext, request: SetModelRequest) -> ModelStatus:
        env = {**os.environ, **request.variables}
        parameters = {key: value for key, value in asdict(request).items() if value is not None}
        changes = {key: parameters[key] for key in parameters.keys() - {"env", "brama"}}
        try:
            base_settings = load_model_settings(self._home) or ModelSettings()
        except NewerFormatError:
            raise
        except Refusal:
            base_settings = ModelSettings()  # corrupt settings are replaced
        if request.brama or request.url or request.harness:  # another model, under the same limits
            base_settings = evolve(
                base_settings, url=None, harness=None, model=None, key_env=None, set_at=None
            )
        if request.brama:
            base_settings = evolve(
                base_settings,
                url=_get_brama_url(request, env),
                model=BRAMA_MODEL,
                key_env=BRAMA_TOKEN_VARIABLE,
            )
        if request.url:
            changes["url"] = normalize_base_url(request.url)
        settings = evolve(base_settings, **changes, set_at=base_settings.set_at or format_time(time.time()))
        validate_model_settings(settings)
        if settings.harness:
            self._require_headless(settings.harness, env)
        if request.key_env and request.key_env not in env:
            _require_variable_name(request.key_env, env)
        save_model_settings(self._home, settings)
        await self._model.ask(ModelActor.merge_environment, request.variables)
        self._settlement_actor.tell(SettlementActor.retry_pending_instructions)
        await self._history_marker.mark_sessions()
        return await self.show_model(context, NoParameters())

    @handles(Model.show)
    async def show_model(self, context: RequestContext, request: NoParameters) -> ModelStatus:
        has_key, usage = None, ModelUsage()
        if (settings := await self._model.ask(ModelActor.get_settings)) and settings.key_env:
            has_key = await self._model.ask(ModelActor.has_variable, settings.key_env)
        if self._store.exists():
            usage = await self._store.read(get_daily_usage, get_current_date())
        return ModelStatus(model=settings, has_key=has_key, today=usage)

    @handles(Model.clear)
    async def clear_model(self, context: RequestContext, request: NoParameters) -> ModelStatus:
        delete_model_settings(self._home)
        await self._model.ask(ModelActor.reset_environment)
        return await self.show_model(context, request)

    @handles(Model.probe)
    async def probe_model(self, context: RequestContext, request: EnvironmentRequest) -> ProbeModelResponse:
        """Makes one call with no user data, which shows only that the model can follow a schema."""
        await self._model.ask(ModelActor.merge_environment, request.variables)
        started_at = time.monotonic()
        echo_response = await self._model_client.query_model(_ECHO_PROMPT, {"word": "ready"})
        self._settlement_actor.tell(SettlementActor.retry_pending_instructions)
        settings = await self._model.ask(ModelActor.get_settings)
        return ProbeModelResponse(settings, round(time.monotonic() - started_at, 3), echo_response.word)

    def _require_headless(self, harness: str, env: Mapping[str, str]) -> None:
        if harness not in HEADLESS_RUNNERS:
            raise UsageError(f"oko model set --harness takes {' or '.join(HEADLESS_RUNNERS)}; got {harness}")
        try:
            resolve_command(harness, self._config, env)
        except ModelCallError as error:
            raise Refusal(f"the model {error}") from None


def _require_variable_name(name: str, env: Mapping[str, str]) -> None:
    """The name is stored and displayed, and many API keys are valid variable names."""
    if name in env.values():
        raise UsageError("--key-env takes the name of a variable, and this is a variable's value; drop the $")
    if not name.isupper():
        raise UsageError(
            "--key-env takes the name of a variable, not the key, and none has this name; export it first"
        )


def _get_brama_url(request: SetModelRequest, env: Mapping[str, str]) -> str:
    if request.url or request.harness:
        raise UsageError("oko model set --brama takes its address from BRAMA_URL, so no --url or --harness")
    if url := get_brama_url(env):
        return url
    raise Refusal("neither BRAMA_URL nor STADO_MODEL_ROUTER_URL is set; export one, or use --url <url>")


class Echo(ModelResponse):
    word: str


_ECHO_PROMPT = PromptTemplate("Copy the value of `word` from the data.", Echo)
