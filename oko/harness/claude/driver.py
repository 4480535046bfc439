"""Claude Code's launch and terminal interface."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from oko.core.fingerprints import INVISIBLE_CHARACTERS
from oko.core.screen_state import Composer, Dialog, DialogKind, ScreenState, StartupScreen
from oko.harness import arguments, extension, pastes, screens
from oko.harness.claude import sessions
from oko.harness.claude.decoder import PLUGIN_NAME
from oko.harness.claude.traits import ClaudeTraits
from oko.harness.driver import (
    PASTE_END,
    PASTE_START,
    Driver,
    LaunchPlan,
    LaunchRequest,
    ScreenView,
    ToolServer,
)

_MOD_SOURCE = Path(__file__).with_name("mod.mjs").read_text()
_FLAGS_WITHOUT_MODS = frozenset({"--bare", "--safe-mode"})
# If one exists, Claude Code refuses to start with --mcp-config.
_MANAGED_MCP_PATHS = (
    "/etc/claude-code/managed-mcp.json",
    "/Library/Application Support/ClaudeCode/managed-mcp.json",
)

# With a no-break space. Past messages, menus and the input of the agents view use a plain one.
_PROMPT_MARKER = "❯\xa0"
_TRUST_LABEL = re.compile(r"Yes, I trust this (?:folder|directory|repository)")
_SPINNER_FRAMES = ("◐", "◑")
_PENDING_DIALOG_HINT = "  Send or clear your message"
_QUIT_COMMANDS = frozenset({"exit", "quit", ":q", ":q!", ":wq", ":wq!"})

# A paste of several lines, or of 800 UTF-16 units, reaches the model marked as third-party content.
# Chunks end on a glyph where possible, so that only the last one leaves a space before the cursor.
_PASTE_CHUNK = re.compile(r"(?:\n[^\n]{0,189}\S){2}|\n?[^\n]{0,380}\S|\n?[^\n]{1,380}|\n")
# A chunk that ended in an image file name would be replaced with the image.
_IMAGE_SUFFIX_BOUNDARY = re.compile(rf"(?<=\.)(?={pastes.IMAGE_SUFFIX_PATTERN})", re.IGNORECASE)
_ZERO_WIDTH_SPACE = "\u200b"
_JOINED_LETTERS_PATTERN = re.compile(
    "[\u0620-\u064a\u066e-\u06d3]\u200c[\u0620-\u064a\u066e-\u06d3]"
)  # Arabic script
_EMOJI_MODIFIERS = "\ufe0f\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff"


class ClaudeDriver(Driver):
    command = ClaudeTraits.command
    install_hint = "npm install -g @anthropic-ai/claude-code"
    tested_version = "2.1.361"
    channel = extension.ExtensionProtocol
    accepts_tool_server = True
    argument_syntax = arguments.ArgumentSyntax(
        switches="""--allow-account-switch --allow-dangerously-skip-permissions --ax-screen-reader --bare
            --brief --chrome -c --continue --dangerously-skip-permissions --disable-slash-commands --ide
            --exclude-dynamic-system-prompt-sections --fork-session --no-chrome --restricted --safe-mode
            --strict-mcp-config --verbose""",
        list_flags="""--add-dir --allowedTools --allowed-tools --betas --disallowedTools --disallowed-tools
            --file --mcp-config --tools""",
        resume_options="--resume -r",
        resume_switches="-c --continue",
    )
    dialog_input_delay_seconds = 0.6  # it is about 0.15 on an idle machine
    mention_pattern = re.compile(r"(?<![A-Za-z0-9])@\S+|\b(?i:ultrathink|ultracode)\b")

    def build_launch_plan(self, request: LaunchRequest) -> LaunchPlan:
        headless_flags = ("-p", "--print", "--bg", "--background", "--cloud", "--desktop", "--tmux")
        arguments.reject_flags(request.args, headless_flags, "Claude Code runs no session in this terminal")
        args = arguments.set_model_flag(request.args, request.model)
        if resume_binding := request.resume:
            options = ("--session-id", "--from-pr", "--teleport", "-w", "--worktree")
            args = self.argument_syntax.set_resumed_session(
                args, resume_binding.session, ["--fork-session"], options
            )
        if request.tool_server and not any(map(os.path.exists, _MANAGED_MCP_PATHS)):
            args = [*_build_tool_flags(request.tool_server), *args]
        if not request.socket or not _FLAGS_WITHOUT_MODS.isdisjoint([*request.program, *args]):
            return LaunchPlan(args)
        # Claude Code writes into a mod's directory, so each terminal has its own copy.
        manifest = {"name": PLUGIN_NAME, "version": "1.0.0", "description": "Oko's channel"}
        files = extension.build_support_files("mod/hooks", socket=request.socket) | {
            "mod/.claude-plugin/plugin.json": json.dumps(manifest),
            "mod/hooks/hooks.json": json.dumps({"modules": ["./mod.mjs"]}),
            "mod/hooks/mod.mjs": _MOD_SOURCE,
        }
        return LaunchPlan(
            [f"--plugin-dir={request.terminal_directory}/mod", *args], files=files, has_channel=True
        )

    find_binding = staticmethod(sessions.find_binding)
    find_job = staticmethod(sessions.find_job)
    find_job_after_exit = staticmethod(sessions.find_job_after_exit)

    def build_stop_args(self, job_id: str) -> Sequence[str]:
        return "stop", job_id

    def classify_screen(self, screen: ScreenView) -> ScreenState:
        if not any(screen.lines) or not (screen.title or screen.has_bracketed_paste):
            return StartupScreen()
        return _read_composer(screen) or _read_dialog(screen)

    def is_text_displayed(self, composer: Composer, text: str) -> bool:
        text = self.normalize_for_transcript(text)
        return composer.draft.endswith(" ") and pastes.is_text_displayed(composer, text)

    def is_command_text(self, text: str) -> bool:
        return text.lstrip().startswith(("/", "!", "?", "&")) or text.strip().lower() in _QUIT_COMMANDS

    def is_channel_command_text(self, text: str) -> bool:
        return text.lstrip().startswith("/")

    def encode_paste(self, text: str) -> bytes:
        *chunks, last_chunk = list(_split_paste(self.normalize_for_transcript(text).rstrip())) or [""]
        return b"".join(PASTE_START + chunk.encode() + PASTE_END for chunk in [*chunks, last_chunk + " "])

    def find_altered_character(self, text: str) -> int:
        if "\t" in text:
            return text.index("\t")
        match_indexes = (match.start() for match in INVISIBLE_CHARACTERS.finditer(text))
        return next((index for index in match_indexes if not _preserves_invisible_character(text, index)), -1)

    def normalize_for_transcript(self, text: str) -> str:
        return unicodedata.normalize("NFC", text.replace(_ZERO_WIDTH_SPACE, "")).replace("\t", "    ")

    def find_resumed_session(self, args: Sequence[str]) -> str | None:
        return None if "--fork-session" in args else super().find_resumed_session(args)


def _build_tool_flags(server: ToolServer) -> list[str]:
    """Both add to the user's own. With `=`, a list flag does not consume the arguments that follow."""
    program, *args = server.command
    # Without `alwaysLoad`, the model would have to search for the tool first.
    config = {"command": program, "args": args, "env": server.env, "alwaysLoad": True}
    return [
        f"--mcp-config={json.dumps({'mcpServers': {server.name: config}})}",
        f"--allowedTools=mcp__{server.name}__{server.tool}",
    ]


def _split_paste(text: str) -> Iterator[str]:
    """Each chunk causes a redraw, so short lines are sent in pairs."""
    for part in _IMAGE_SUFFIX_BOUNDARY.split(text):
        yield from _PASTE_CHUNK.findall(part)


def _preserves_invisible_character(text: str, index: int) -> bool:
    """Claude Code drops a typed one unless it changes how its neighbours look. These are the known cases."""

    def is_emoji(characters: str) -> bool:
        return len(characters) == 1 and unicodedata.extended_pictographic(characters)

    preceding_text = text[max(index - 2, 0) : index]
    if text[index] == "\ufe0f":
        return is_emoji(preceding_text[-1:])
    if text[index] == "\u200d":
        return is_emoji(preceding_text.rstrip(_EMOJI_MODIFIERS)[-1:]) and is_emoji(
            text[index + 1 : index + 2]
        )
    return bool(index and _JOINED_LETTERS_PATTERN.match(text, index - 1))


def _read_composer(screen: ScreenView) -> Composer | Dialog | None:
    lines, (column, row) = screen.lines, screen.cursor
    bottom_row = screens.find_row_below(lines, row, screens.is_horizontal_rule)
    if (
        not screen.has_bracketed_paste
        or column < len(_PROMPT_MARKER)
        or bottom_row is None
        or bottom_row == row
    ):
        return None
    if (top_row := screens.find_row_above(lines, row, screens.is_horizontal_rule)) is None:
        # The classic renderer lets a tall composer scroll off the top of the screen.
        top_row, is_composer = -1, all(line[:2] in (_PROMPT_MARKER, "  ", "") for line in lines[:bottom_row])
    else:
        has_scrolled = lines[top_row].startswith("─── ↑") and lines[top_row + 1][:2] in ("  ", "")
        is_composer = lines[top_row + 1].startswith(_PROMPT_MARKER) or has_scrolled
    if not is_composer:
        return None
    if (caret_position := screens.find_caret(screen)) is None:
        return None  # the focus is in the footer, or in a panel
    if any(line.startswith(_PENDING_DIALOG_HINT) for line in lines[max(top_row - 3, 0) : max(top_row, 0)]):
        return Dialog(DialogKind.QUESTION, "A dialog waits behind the draft in its message box.")
    is_busy = screen.title.startswith(_SPINNER_FRAMES)
    return screens.read_composer(
        screen, top_row + 1, bottom_row - 1, len(_PROMPT_MARKER), caret_position, is_busy
    )


def _read_dialog(screen: ScreenView) -> Dialog:
    lines, (column, row) = screen.lines, screen.cursor
    top_row = screens.find_row_above(lines, row, lambda line: line.startswith(("─", "▔"))) or 0
    text = screens.extract_dialog_text(lines[top_row:])
    is_cursor_on_choice = lines[row][column : column + 1] == "❯"
    choices = screens.parse_numbered_choices(lines[top_row:])
    if not screen.title and is_cursor_on_choice and not choices:
        return screens.read_startup_dialog(lines[top_row:], _TRUST_LABEL, screens.ESCAPE_KEY)
    if text.startswith("Ask ·"):
        return Dialog(DialogKind.QUESTION, text, deny=(screens.ESCAPE_KEY,))
    if is_cursor_on_choice and column == 1 and any(label.startswith("Yes") for label in choices):
        allow_once_keys = (choices["Yes"],) if "Yes" in choices else ()
        return Dialog(DialogKind.PERMISSION, text, allow=allow_once_keys, deny=(screens.ESCAPE_KEY,))
    return Dialog(DialogKind.MENU if is_cursor_on_choice else DialogKind.UNKNOWN, text)
