"""Builds a launch of OpenCode that loads Oko's TUI plugin and writes none of the user's files."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile, pairwise
from pathlib import Path

from oko.core.errors import Refusal
from oko.harness import arguments
from oko.harness.driver import LaunchPlan, LaunchRequest
from oko.harness.extension import build_support_files
from oko.harness.opencode.settings import get_plugin_path, parse_settings

BINDING_FILE = "binding.json"
# F12 and F11 with Ctrl, Alt and Shift. The plugin handles them.
ALLOW_KEY, INTERRUPT_KEY = b"\x1b[24;8~", b"\x1b[23;8~"
ARGUMENT_SYNTAX = arguments.ArgumentSyntax(
    switches="""-c --continue --fork --auto --yolo --dangerously-skip-permissions --print-logs
        --mdns --no-mdns""",
    attachments="--prompt",
    resume_options="--session -s",
    resume_switches="-c --continue",
)

_PLUGIN_FILE, _RULES_FILE, _TUI_SETTINGS_FILE = "oko/channel_plugin.mjs", "oko/rules.md", "oko/tui.json"
_PROGRAM_NAME = re.compile(r"opencode(-ai)?(@.*)?")
_SOURCES = {
    f"oko/{name}": Path(__file__).with_name(name).read_text()
    for name in ("channel_plugin.mjs", "tui_state.mjs")
}
_OTHER_COMMANDS = """acp agent attach auth completion console db debug export generate github import mcp
    models plug plugin pr providers run serve session stats uninstall upgrade web"""


def build_launch_plan(request: LaunchRequest) -> LaunchPlan:
    """Without a channel the plugin is still loaded, to record the session."""
    command_args = _extract_command_arguments(request.program)
    _reject_unusable_launch([*command_args, *request.args], request.env)
    args = arguments.set_model_flag(request.args, request.model, "-m")
    if request.resume:
        args = ARGUMENT_SYNTAX.set_resumed_session(args, request.resume.session, ["--fork"])
    directory, all_args = request.terminal_directory, [*command_args, *args]
    files = build_support_files(
        "oko",
        socket=request.socket,
        bindingPath=f"{directory}/{BINDING_FILE}",
        opensSession=ARGUMENT_SYNTAX.find_resumed_session(all_args) is not None
        or bool(_find_option(all_args, "--prompt")),
        promptSettings=_build_prompt_settings(all_args),
        keys={"allow": ALLOW_KEY.decode(), "interrupt": INTERRUPT_KEY.decode()},
    )
    env = {
        "OPENCODE_TUI_CONFIG": f"{directory}/{_TUI_SETTINGS_FILE}",
        "OPENCODE_CONFIG_CONTENT": _build_inline_settings(request.env, f"{directory}/{_RULES_FILE}"),
    }
    files |= _SOURCES | {_TUI_SETTINGS_FILE: _build_tui_settings(request)}
    return LaunchPlan(args, env, files, has_channel=request.socket is not None)


def _extract_command_arguments(command: Sequence[str]) -> Sequence[str]:
    """Omits a wrapper's own arguments: in `sh -c` or `mise run`, they would pass for OpenCode's."""
    for index, argument in enumerate(command):
        if _PROGRAM_NAME.fullmatch(os.path.basename(argument)):
            return command[index + 1 :]
    return list(dropwhile(lambda argument: not argument.startswith("--"), command[1:]))


def _reject_unusable_launch(args: Sequence[str], env: Mapping[str, str]) -> None:
    _, positional_args = ARGUMENT_SYNTAX.split_prompt(args)
    if positional_args and positional_args[0] in _OTHER_COMMANDS.split():
        raise Refusal(f"with {positional_args[0]}, OpenCode runs no session of its own in this terminal")
    arguments.reject_flags(args, ("--pure", "--mini"), "OpenCode loads no plugin to report its session")
    if env.get("OPENCODE_PURE", "").lower() in ("1", "true"):
        raise Refusal("with OPENCODE_PURE, OpenCode loads no plugin to report its session; unset it")
    if env.get("OPENCODE_DB") == ":memory:":
        raise Refusal("with OPENCODE_DB=:memory:, OpenCode writes no transcript to confirm a send in")
    if not env.get("OPENCODE_SERVER_PASSWORD"):
        consequence = "and no OPENCODE_SERVER_PASSWORD, any local process could drive OpenCode"
        arguments.reject_flags(args, ("--port", "--hostname", "--mdns"), consequence)


def _find_option(args: Sequence[str], *flags: str) -> str | None:
    for argument, next_argument in pairwise([*args, ""]):
        flag, separator, value = argument.partition("=")
        if flag in flags:
            return value if separator else next_argument
    return None


def _build_prompt_settings(args: Sequence[str]) -> dict[str, object]:
    settings: dict[str, object] = {}
    if agent := _find_option(args, "--agent"):
        settings["agent"] = agent
    if model := _find_option(args, "--model", "-m"):
        provider, _, model_id = model.partition("/")
        if not (provider and model_id):
            raise Refusal(f"OpenCode takes a model as PROVIDER/MODEL; got {model!r:.100}")
        settings["model"] = {"providerID": provider, "modelID": model_id}
    return settings


def _build_inline_settings(env: Mapping[str, str], rules_path: str) -> str:
    """Adds the file that Oko's hook fills. A caller in another agent's shell has that agent's entry."""
    try:
        settings = parse_settings(env.get("OPENCODE_CONFIG_CONTENT", ""), "instructions")
    except ValueError as error:
        raise Refusal(f"OPENCODE_CONFIG_CONTENT is invalid: {error}") from error
    paths = [path for path in settings.get("instructions", ()) if not str(path).endswith(f"/{_RULES_FILE}")]
    return json.dumps(settings | {"instructions": [*paths, rules_path]})


def _build_tui_settings(request: LaunchRequest) -> str:
    """Includes the file that the user's own OPENCODE_TUI_CONFIG names."""
    settings, path = {}, Path(request.cwd, request.env.get("OPENCODE_TUI_CONFIG", ""))
    try:
        if path.is_file():
            settings = parse_settings(path.read_text(), "plugin")
    except (OSError, ValueError) as error:
        raise Refusal(f"{path}, from OPENCODE_TUI_CONFIG, cannot be used: {error}") from error
    plugins: list[object] = []
    for entry in settings.get("plugin", ()):
        if (plugin_path := get_plugin_path(entry)).startswith("."):
            plugin_path = os.path.normpath(path.parent / plugin_path)
        if not plugin_path.endswith(f"/{_PLUGIN_FILE}"):
            plugins.append([plugin_path, *entry[1:]] if isinstance(entry, list) else plugin_path)
    own_plugin = Path(request.terminal_directory, _PLUGIN_FILE).as_uri()
    return json.dumps(settings | {"plugin": [*plugins, own_plugin]})
