"""`model.json`, which stores the model settings."""

from contextlib import suppress
from pathlib import Path

from attrs import frozen

from oko.core.errors import Refusal
from oko.core.model import ModelSettings, validate_model_settings
from oko.io.storage.documents import Document
from oko.io.system.home import Home


@frozen
class _SettingsFile:
    choice: ModelSettings

    def __attrs_post_init__(self) -> None:
        try:
            validate_model_settings(self.choice)
        except Refusal as refusal:
            raise ValueError(str(refusal)) from refusal


_SETTINGS_DOCUMENT = Document(
    "model.json", _SettingsFile, "the model", remedy="`oko model set` replaces it", is_optional=True
)


def load_model_settings(home: Home) -> ModelSettings | None:
    stored_settings = _SETTINGS_DOCUMENT.read(home)
    return stored_settings.choice if stored_settings else None


def read_key_variable(home: Home) -> str | None:
    """Returns the name of the key's variable. Corrupt settings give None; the model's calls report them."""
    with suppress(Refusal):
        return settings.key_env if (settings := load_model_settings(home)) else None
    return None


def save_model_settings(home: Home, settings: ModelSettings) -> None:
    _SETTINGS_DOCUMENT.write(home, _SettingsFile(settings))


def delete_model_settings(home: Home) -> None:
    path = Path(home.get_path(_SETTINGS_DOCUMENT.name))
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise Refusal(f"the model in {path} cannot be removed: {error.strerror}") from error
