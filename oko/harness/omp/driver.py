"""OMP's terminal interface."""

import json
import re
import unicodedata

from attrs import evolve

from oko.core.screen_state import Composer
from oko.harness import arguments, pastes
from oko.harness.driver import AgentProcess, Binding, LaunchPlan, LaunchRequest
from oko.harness.omp.screen import read_screen
from oko.harness.omp.traits import OmpTraits
from oko.harness.pi.extension import ExtensionDriver

_SETTINGS_FILE = "omp.yml"
# For an agent with no channel, whose every message is typed.
_TYPING_SETTINGS = {
    # Return would select an entry of that menu, and would turn a `:)` into an emoji.
    "paste": {"largeMenuThreshold": 0},
    "emojiAutocomplete": False,
    # Its default. With OSC 7501 turned off, only the title distinguishes a dialog from the composer.
    "tui": {"titleState": True},
}

_PASTE_MARKER = re.compile(r"\S+ #\d+ *")


class OmpDriver(ExtensionDriver):
    display_name = "OMP"
    command = OmpTraits.command
    install_hint = "bun install -g @oh-my-pi/pi-coding-agent"
    tested_version = "19.9.4"
    argument_syntax = arguments.ArgumentSyntax(
        switches="""--advisor --allow-home --auto-approve -c --continue --external-thinking --from-claude
            --from-codex --hide-thinking --no-extensions --no-lsp --no-prewalk --no-pty --no-rules --no-skills
            --no-title --no-tools --plan-yolo --prewalk --print-thoughts --yolo""",
        resume_options="--resume -r --session",
        resume_switches="-c --continue",
    )
    import_switches = ("--from-claude", "--from-codex")
    defers_transcript_writes = True
    dialog_input_delay_seconds = 0.7  # OMP ignores an approval for 0.5 s
    mention_pattern = re.compile(
        r"""(?<![^\s([{<"'`])@[^\s@]+|(?<!\S)/skill:\S+"""
        r"|(?<![\w./\\`-])(?:ultrathink|chillax|orchestrate|workflowz|jevify)(?![\w/\\(-]|\.\w)"
    )

    def build_launch_plan(self, request: LaunchRequest) -> LaunchPlan:
        plan = super().build_launch_plan(request)
        if plan.has_channel:
            return plan
        return evolve(
            plan,
            args=["--config", f"{request.terminal_directory}/{_SETTINGS_FILE}", *plan.args],
            files={**plan.files, _SETTINGS_FILE: json.dumps(_TYPING_SETTINGS)},
        )

    def find_binding(self, process: AgentProcess) -> Binding | None:
        if process.terminal_directory:
            return super().find_binding(process)
        return _read_terminal_binding(process)

    classify_screen = staticmethod(read_screen)

    def is_text_displayed(self, composer: Composer, text: str) -> bool:
        pasted_text = self.normalize_for_transcript(self.pad_text(text))
        if (
            pasted_text.count("\n") >= 10
            or pastes.count_utf16_units(pasted_text) > pastes.MAX_INLINE_PASTE_LENGTH
        ):
            return bool(_PASTE_MARKER.fullmatch(composer.draft))
        return pastes.is_text_displayed(composer, text)

    def is_command_text(self, text: str) -> bool:
        text = text.strip()
        is_command = text.startswith(("/", "!", "$", "->", "=>")) or text in (".", "c")
        return is_command or pastes.has_image_suffix(text)

    def pad_text(self, text: str) -> str:
        # A space after a bare command offers its subcommands, and Return would select the first.
        return text if re.fullmatch(r"/\S+", text) else super().pad_text(text)

    def normalize_for_transcript(self, text: str) -> str:
        return unicodedata.normalize("NFC", text)


def _read_terminal_binding(process: AgentProcess) -> Binding | None:
    """Reads OMP's record of each terminal's transcript, the only source for an external process."""
    root = process.env.get("PI_CODING_AGENT_DIR") or f"{process.env.get('HOME')}/.omp/agent"
    directory = f"{root}/terminal-sessions"
    # The file is named after its terminal's session leader; OMP 18 names it after the device.
    prefix = f"term-{process.leader_pid}_"
    names = [name for name in process.list_directory(directory) if name.startswith(prefix)]
    names.append(process.tty.removeprefix("/dev/").replace("/", "-"))
    content = next(filter(None, (process.read_text(f"{directory}/{name}") for name in names)), "")
    match = re.search(r"^.*_([\w-]+)\.jsonl$", content, re.MULTILINE)
    return Binding(match[1], match[0]) if match else None
