"""Gemini CLI's command line and environment. Oko changes none of its files."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from oko.harness import arguments
from oko.harness.driver import LaunchPlan, LaunchRequest
from oko.harness.gemini.traits import TRUST_VARIABLE
from oko.harness.gemini.transcripts import resolve_config_paths

ARGUMENT_SYNTAX = arguments.ArgumentSyntax(
    switches="""-d --debug -s --sandbox --no-sandbox -y --yolo --skip-trust --screen-reader --raw-output
        --accept-raw-output-risk""",
    attachments="-i --prompt-interactive",
    resume_options="--resume -r",
)
BINDING_FILE = "oko/binding"  # `preload.cjs` writes it

_PRELOAD_FILE, _POLICY_FILE = "oko/preload.cjs", "oko/done.toml"
_PRELOAD_SOURCE = Path(__file__).with_name("preload.cjs").read_text()
_HEADLESS_FLAGS = (
    *("-p", "--prompt", "--acp", "--experimental-acp", "-l", "--list-extensions", "--list-models"),
    *("--list-sessions", "--delete-session"),
)
# With the lowest priority, any rule of the user's overrides it.
_DONE_POLICY = """\
[[rule]]
toolName = "run_shell_command"
commandPrefix = "oko done"
decision = "allow"
priority = 0
"""
_SYSTEM_DIRECTORIES = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli")
_SYSTEM_SETTINGS_VARIABLES = ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH")


def build_launch_plan(request: LaunchRequest) -> LaunchPlan:
    """`--session-id` is not passed: Gemini CLI restarts itself with its arguments, and would reject it."""
    arguments.reject_flags(request.args, _HEADLESS_FLAGS, "Gemini CLI runs no session in this terminal")
    args = arguments.set_model_flag(request.args, request.model, "-m")
    if request.resume:
        options = ("--session-id", "--session-file", "-w", "--worktree")
        args = ARGUMENT_SYNTAX.set_resumed_session(args, request.resume.session, options=options)
    node_options = request.env.get("NODE_OPTIONS")
    is_resuming = ARGUMENT_SYNTAX.find_resumed_session(args) is not None
    files = {
        _PRELOAD_FILE: _PRELOAD_SOURCE,
        "oko/options.json": json.dumps({"nodeOptions": node_options, "isResuming": is_resuming}),
    }
    preload_path = re.sub(r'["\\]', r"\\\g<0>", f"{request.terminal_directory}/{_PRELOAD_FILE}")
    env = {"NODE_OPTIONS": f'{node_options or ""} --require "{preload_path}"'.lstrip()}
    # Exactly "true" would make it run headless.
    env |= {name: "1" for name in ("CI", "GITHUB_ACTIONS") if request.env.get(name) == "true"}
    if request.source_directory:
        if _inherits_trust(request.cwd, request.source_directory, request.env):
            env[TRUST_VARIABLE] = "true"
        if policy_paths := _list_policy_paths(request, [*request.program, *args]):
            files[_POLICY_FILE] = _DONE_POLICY
            args = [*(f"--policy={path}" for path in policy_paths), *args]
    return LaunchPlan(args, env, files)


def _list_policy_paths(request: LaunchRequest, args: Sequence[str]) -> list[str]:
    """The values for `--policy`, which replaces the user's policies. Empty if one of those could be lost."""
    paths = [f"{request.terminal_directory}/{_POLICY_FILE}"]
    if not any(argument.partition("=")[0] == "--policy" for argument in args):
        settings_paths = [
            resolve_config_paths(request.env, "settings.json")[0],
            os.path.join(request.cwd, ".gemini", "settings.json"),
            *(
                f"{path}/{name}.json"
                for path in _SYSTEM_DIRECTORIES
                for name in ("settings", "system-defaults")
            ),
            *filter(None, map(request.env.get, _SYSTEM_SETTINGS_VARIABLES)),
        ]
        for settings_path in settings_paths:
            with suppress(OSError):
                if os.path.isfile(settings_path) and b"policyPaths" in Path(settings_path).read_bytes():
                    return []
        paths.append(resolve_config_paths(request.env, "policies")[0])
    return [] if any("," in path for path in paths) else paths  # a comma separates values


def _inherits_trust(cwd: str, source_directory: str, env: Mapping[str, str]) -> bool:
    """Whether no rule applies to `cwd`, and `source_directory` is trusted. The longest rule decides."""

    def find_trust_level(directory: str) -> object:
        for path in sorted(rules, key=len, reverse=True):
            root = os.path.dirname(path) if rules[path] == "TRUST_PARENT" else path
            if Path(directory).resolve().is_relative_to(Path(root).resolve()):
                return rules[path]
        return None

    if TRUST_VARIABLE in env:
        return False
    try:
        default_path = resolve_config_paths(env, "trustedFolders.json")[0]
        rules = dict(
            json.loads(Path(env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or default_path).read_bytes())
        )
        is_source_trusted = find_trust_level(source_directory) in ("TRUST_FOLDER", "TRUST_PARENT")
        return is_source_trusted and find_trust_level(cwd) is None
    except OSError, ValueError, TypeError, LookupError:
        return False
