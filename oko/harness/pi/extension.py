"""The driver base of pi and its fork OMP, which load the same extension at each launch."""

import json
from pathlib import Path
from typing import ClassVar

from oko.harness import arguments
from oko.harness.driver import AgentProcess, Binding, Driver, LaunchPlan, LaunchRequest
from oko.harness.extension import ExtensionProtocol, build_support_files

_EXTENSION_SOURCE = Path(__file__).with_name("extension.mjs").read_text()
_BINDING_FILE = "binding.json"
_HEADLESS_FLAGS = ("-p", "--print", "--export")


class ExtensionDriver(Driver):
    display_name: ClassVar[str]
    import_switches: ClassVar[tuple[str, ...]] = ()  # flags that import another CLI's session
    channel = ExtensionProtocol
    resumes_by_path = True
    denial_continues_turn = True

    def build_launch_plan(self, request: LaunchRequest) -> LaunchPlan:
        """Without a channel the extension is still loaded, to record the session."""
        name, args = self.display_name, request.args
        arguments.reject_flags(args, _HEADLESS_FLAGS, f"{name} runs no session in this terminal")
        arguments.reject_flags(args, ("--no-session",), f"{name} writes no transcript to confirm a send in")
        args = arguments.set_model_flag(args, request.model)
        if request.resume:
            session = request.resume.transcript or request.resume.session
            args = self.argument_syntax.set_resumed_session(args, session, self.import_switches, ["--fork"])
        path = f"{request.terminal_directory}/{_BINDING_FILE}"
        files = build_support_files("oko", harness=self.command[0], socket=request.socket, bindingPath=path)
        return LaunchPlan(
            ["--extension", f"{request.terminal_directory}/oko/oko.mjs", *args],
            files=files | {"oko/oko.mjs": _EXTENSION_SOURCE},
            has_channel=request.socket is not None,
        )

    def find_binding(self, process: AgentProcess) -> Binding | None:
        if not (directory := process.terminal_directory):
            return None
        text = process.read_text(f"{directory}/{_BINDING_FILE}")
        try:
            return Binding(**json.loads(text or ""))
        except ValueError, TypeError:
            return None
