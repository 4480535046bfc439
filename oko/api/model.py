"""Choosing and probing the model."""

from collections.abc import Mapping

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, NoParameters, Operation
from oko.core.durations import Seconds
from oko.core.model import ModelSettings, ModelUsage
from oko.core.os_text import OsText


@frozen(kw_only=True)
class EnvironmentRequest:
    env: Mapping[OsText, OsText] | None = None  # held in the service's memory for model calls

    @property
    def variables(self) -> dict[str, str]:
        return {str(name): value for name, value in (self.env or {}).items()}


@frozen(kw_only=True)
class SetModelRequest(EnvironmentRequest):
    """With no `url`, `harness` or `brama`, it changes the model that is set."""

    url: str | None = None
    harness: str | None = None
    brama: bool = False
    model: str | None = None
    key_env: str | None = None
    deadline: Seconds | None = None
    concurrent_calls: int | None = None
    daily_calls: int | None = None
    daily_unasked: int | None = None


@frozen(kw_only=True)
class ModelStatus:
    model: ModelSettings | None
    has_key: bool | None  # whether Oko's environment holds the variable that the model names
    today: ModelUsage


@frozen
class ProbeModelResponse:
    model: ModelSettings | None
    seconds: float
    word: str  # the model was asked to copy "ready"


class Model[T](Namespace[T]):
    set = Operation("model.set", SetModelRequest, ModelStatus, Access.NO_SESSION)
    set.add_command(
        "Set the model. Without --url, --harness or --brama, update the current one.",
        Argument("--url", "the base URL of an OpenAI-compatible server"),
        Argument("--harness", "your own claude or codex, run headless", type="lowercase"),
        Argument("--brama", "the gateway at $BRAMA_URL, with the key in $BRAMA_TOKEN"),
        Argument("--model", "its name; --url requires one", metavar="NAME"),
        Argument("--key-env", "the environment variable that holds the key", metavar="VAR"),
        Argument("--deadline", "the timeout of a call (60s)", metavar="TIME"),
        Argument("--concurrent-calls", "the maximum number of concurrent calls (4)", metavar="N"),
        Argument("--daily-calls", "the maximum number of calls per day (2,000)", metavar="N"),
        Argument("--daily-unasked", "how many of those may be automatic (200)", type="int", metavar="N"),
        example="--url http://127.0.0.1:8080/v1 --model local",
    )

    show = Operation("model.show", NoParameters, ModelStatus, Access.ANY_SESSION)
    show.add_command("Show the model, what it is sent, and today's call count.")

    clear = Operation("model.clear", NoParameters, ModelStatus, Access.NO_SESSION)
    clear.add_command("Unset the model.")

    probe = Operation("model.probe", EnvironmentRequest, ProbeModelResponse, Access.NO_SESSION)
    probe.add_command("Make one small call. The service uses this shell's key, and keeps it in memory.")
