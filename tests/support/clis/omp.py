"""OMP, a fork of pi."""

from tests.support.clis.pi import MODEL_ARGUMENTS, REBOUND_KEYS, PiProfile, build_models_file
from tests.support.clis.profile import QUESTION_OPTIONS

CONFIG_FILE = ".omp/agent/config.yml"


class OmpProfile(PiProfile):
    name = "omp"
    transcript_glob = ".omp/agent/sessions/*/*.jsonl"
    config_directory = ".omp/agent"
    permission_prompt = "Allow tool"
    new_session_commands = ("/new", "/fork")
    settings_variants = frozendict(
        {
            "light-vim": {CONFIG_FILE: {"theme": {"dark": "light"}, "tui": {"vimMode": True}}},
            "renderer": {CONFIG_FILE: {"composer": {"shape": "box"}, "showHardwareCursor": False}},
            "keys": {".omp/agent/keybindings.yml": REBOUND_KEYS},
        }
    )
    settings_files = (CONFIG_FILE, ".omp/agent/models.yml")
    daemon_arguments = frozenset({"__omp_worker_daemon"})
    defers_transcript = refuses_typed_mention = True

    def build_files(self, home, project, model_url):
        return {
            ".omp/agent/models.yml": build_models_file(model_url),
            CONFIG_FILE: {
                "startup": {"setupWizard": False, "checkUpdate": False},
                "marketplace": {"autoUpdate": "off"},
                "retry": {"enabled": False},
                # OMP would probe these providers on their default local ports.
                "disabledProviders": ["ollama", "llama.cpp", "lm-studio"],
            },
        }

    def get_arguments(self, home, asks_permission):
        return [*MODEL_ARGUMENTS, *["--approval-mode", "always-ask"] * asks_permission]

    def build_tool_arguments(self, step):
        if step.ask:
            inputs = "".join(
                f'<label><input type="radio" name="choice">{option["label"]}</label>'
                for option in QUESTION_OPTIONS
            )
            return {"ask": {"html": f"<form><fieldset><legend>{step.ask}</legend>{inputs}</fieldset></form>"}}
        if step.delegate:
            task = {"name": "Help", "agent": "task", "task": step.delegate}
            return {"task": {"context": "none", "tasks": [task]}}
        return super().build_tool_arguments(step)


PROFILE = OmpProfile()
