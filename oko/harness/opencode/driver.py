"""OpenCode's terminal interface."""

import re
from contextlib import suppress

import msgspec

from oko.core.attention import STATE_DIRECTORY
from oko.core.screen_state import Composer, ScreenState
from oko.harness import pastes
from oko.harness.driver import AgentProcess, Binding, Driver, LaunchPlan, LaunchRequest, ScreenView
from oko.harness.extension import ExtensionProtocol
from oko.harness.opencode import launch
from oko.harness.opencode.screen import classify_screen
from oko.harness.opencode.traits import OpenCodeTraits

_PASTE_MARKER = re.compile(r"\[Pasted ~(\d+) lines\]")


class _SessionReport(msgspec.Struct, rename="camel"):
    session: str
    displayed_at: float = 0.0


class OpenCodeDriver(Driver):
    command = OpenCodeTraits.command
    install_hint = "npm install -g opencode-ai"
    tested_version = "1.19.6"
    channel = ExtensionProtocol
    argument_syntax = launch.ARGUMENT_SYNTAX
    starts_silently = True
    interrupt_key = launch.INTERRUPT_KEY

    def build_launch_plan(self, request: LaunchRequest) -> LaunchPlan:
        return launch.build_launch_plan(request)

    def find_binding(self, process: AgentProcess) -> Binding | None:
        """Outside Oko, the hook rewrites a session's state report when the UI opens that session."""
        if process.terminal_directory:
            paths = [f"{process.terminal_directory}/{launch.BINDING_FILE}"]
        else:
            directory = f"{process.env.get('HOME')}/.oko/{STATE_DIRECTORY}"
            names = process.list_directory(directory)
            paths = [f"{directory}/{name}" for name in names if name.startswith(f"{process.pid}-")]
        reports = []
        for path in paths:
            with suppress(ValueError):
                reports.append(msgspec.json.decode(process.read_text(path) or "", type=_SessionReport))
        return Binding(max(reports, key=lambda report: report.displayed_at).session) if reports else None

    def classify_screen(self, screen: ScreenView) -> ScreenState:
        return classify_screen(screen)

    def is_text_displayed(self, composer: Composer, text: str) -> bool:
        if marker := _PASTE_MARKER.fullmatch(composer.draft.strip()):
            return int(marker[1]) == text.strip().count("\n") + 1
        return pastes.is_text_displayed(composer, text)

    def is_command_text(self, text: str) -> bool:
        """A paste that is the path of an image or a PDF attaches that file."""
        text = text.strip()
        is_attachment = pastes.has_image_suffix(text) or text.lower().rstrip("'\"").endswith(
            (".pdf", ".avif")
        )
        return (
            text.startswith(("/", "!"))
            or text in ("exit", "quit", ":q")
            or (is_attachment and "\n" not in text)
        )

    def pad_text(self, text: str) -> str:
        """The UI's own commands run only from the completion menu, which a space would close."""
        return text if re.fullmatch(r"/\S+", text) else pastes.pad_if_width_ambiguous(super().pad_text(text))
