"""Copilot CLI's launch and keyboard input."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from attrs import evolve

from oko.core.screen_state import Composer
from oko.harness import arguments, pastes
from oko.harness.copilot import screen, sessions
from oko.harness.copilot.traits import CopilotTraits
from oko.harness.driver import PASTE_END, PASTE_START, Driver, LaunchPlan, LaunchRequest, ToolServer
from oko.harness.extension import ExtensionProtocol, build_support_files

_MODULE_SOURCES = {
    name: Path(__file__).with_name(name).read_text() for name in ("extension.mjs", "requests.mjs")
}
_EXTENSION_DIRECTORY = "plugin/extensions/channel"
# `--experimental` would enable extensions too, but it writes itself to the user's settings.
_FEATURE_VARIABLE = "COPILOT_CLI_ENABLED_FEATURE_FLAGS"
_HEADLESS_FLAGS = ("-p", "--prompt", "--acp", "--server", "--headless", "--connect", "--environment-host")
_PASTE_NUMBER = re.compile(r"(?<=\[Paste)\s*#\d+")
_END_KEY = b"\x1b[F"
_MAX_INLINE_PASTE_LINES = 10
# A longer paste is saved to a file, and the model gets only its path. Each paste loses a final line break.
_MAX_PASTE_BYTES = 20_000
_PASTE_CHUNK = re.compile(r".{1,5000}(?<!\n)|.{1,5000}", re.DOTALL)


class CopilotDriver(Driver):
    command = CopilotTraits.command
    install_hint = "npm install -g @github/copilot"
    tested_version = "1.0.102"
    channel = ExtensionProtocol
    accepts_tool_server = True
    argument_syntax = arguments.ArgumentSyntax(
        switches="""--allow-all --allow-all-mcp-server-instructions --allow-all-paths --allow-all-tools
            --allow-all-urls --assisted-approval --autopilot --banner --continue --disable-builtin-mcps
            --disable-client-telemetry --disallow-temp-dir --enable-all-github-mcp-tools --experimental
            --fleet --no-ask-user --no-auto-update --no-bash-env --no-color --no-custom-instructions
            --no-experimental --no-mouse --no-remote --no-remote-export --plain-diff --plan --remote
            --remote-export --screen-reader --yolo""",
        list_flags="""--allow-tool --allow-url --available-tools --deny-tool --deny-url --excluded-tools
            --secret-env-vars""",
        attachments="-i --interactive",
        resume_options="--resume -r",
        resume_switches="--continue",
    )
    repeats_interrupt_key = False  # once the turn has ended, its keys open the rewind menu
    dialog_input_delay_seconds = 0.3
    mention_pattern = re.compile(r"(?<![A-Za-z0-9])@\S+")

    def build_launch_plan(self, request: LaunchRequest) -> LaunchPlan:
        """Without a channel the extension is still loaded, to record the session."""
        arguments.reject_flags(request.args, _HEADLESS_FLAGS, "Copilot CLI runs no session in this terminal")
        args = arguments.set_model_flag(request.args, request.model)
        if request.resume:
            options = ("--session-id", "-n", "--name", "--worktree")
            args = self.argument_syntax.set_resumed_session(args, request.resume.session, options=options)
        if request.tool_server:
            args = [*_build_tool_flags(request.tool_server), *args]
        directory = request.terminal_directory
        binding_path = f"{directory}/{sessions.BINDING_FILE}"
        files = build_support_files(_EXTENSION_DIRECTORY, socket=request.socket, bindingPath=binding_path) | {
            "plugin/plugin.json": json.dumps({"name": "oko", "version": "1.0.0"}),
            **{f"{_EXTENSION_DIRECTORY}/{name}": source for name, source in _MODULE_SOURCES.items()},
        }
        features = filter(None, [*request.env.get(_FEATURE_VARIABLE, "").split(","), "EXTENSIONS"])
        return LaunchPlan(
            [f"--plugin-dir={directory}/plugin", *args],
            env={_FEATURE_VARIABLE: ",".join(dict.fromkeys(features))},
            files=files,
            has_channel=request.socket is not None,
        )

    find_binding = staticmethod(sessions.find_binding)
    detect_session_usage = staticmethod(sessions.detect_session_usage)
    get_insert_key = staticmethod(screen.get_insert_key)
    encode_interrupt = staticmethod(screen.encode_interrupt)
    classify_screen = staticmethod(screen.classify_screen)

    def is_text_displayed(self, composer: Composer, text: str) -> bool:
        """The setting `compactPaste` decides whether a paste of many lines is shown as a marker."""
        compact_text = "".join(map(_collapse_paste, self._split_paste(text)))
        compact_composer = evolve(composer, draft=_PASTE_NUMBER.sub("", composer.draft))
        return pastes.is_text_displayed(compact_composer, compact_text) or pastes.is_text_displayed(
            composer, text
        )

    def encode_paste(self, text: str) -> bytes:
        """The CLI joins consecutive pastes unless a key separates them."""
        return _END_KEY.join(PASTE_START + chunk.encode() + PASTE_END for chunk in self._split_paste(text))

    def _split_paste(self, text: str) -> Sequence[str]:
        text = self.normalize_for_transcript(self.pad_text(text))
        return _PASTE_CHUNK.findall(text) if len(text.encode()) > _MAX_PASTE_BYTES else [text]

    def is_command_text(self, text: str) -> bool:
        return text.lstrip().startswith(("/", "!")) or text.strip().lower() in {"exit", "quit"}

    def find_altered_character(self, text: str) -> int:
        return text.find("\t")

    def normalize_for_transcript(self, text: str) -> str:
        return text.replace("\t", "    ")


def _collapse_paste(text: str) -> str:
    line_count = text.count("\n") + 1
    return f"[Paste - {line_count} lines]" if line_count > _MAX_INLINE_PASTE_LINES else text


def _build_tool_flags(server: ToolServer) -> list[str]:
    """Both add to the user's own. With `=`, a list flag does not consume the arguments that follow."""
    program, *args = server.command
    config = {"type": "local", "command": program, "args": args, "env": server.env, "tools": [server.tool]}
    return [
        f"--additional-mcp-config={json.dumps({'mcpServers': {server.name: config}})}",
        f"--allow-tool={server.name}({server.tool})",
    ]
