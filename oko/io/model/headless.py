"""The user's own `claude` or `codex`, run once with no tools, hooks or saved session."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from oko.core.model import ModelSettings, Prompt
from oko.core.text import truncate_to_line
from oko.harness import get_harness, strip_session_variables
from oko.io.model import ModelCallError
from oko.io.storage.config import Config
from oko.io.system.environment import strip_oko_variables
from oko.io.system.processes import kill_process_group

_CODEX_FEATURES = (
    *("shell_tool", "unified_exec", "shell_snapshot", "hooks", "apps", "plugins", "multi_agent", "goals"),
    *("view_image", "image_generation", "browser_use", "computer_use", "sleep_tool", "tool_suggest"),
    *("memories", "code_mode_host", "daemon_auto_start", "unbounded_connection_retries"),
)


@frozen
class _Cli:
    """Runs in an empty directory, so that it reads no project's instructions."""

    command: Sequence[str]
    directory: Path
    env: Mapping[str, str]

    async def run(self, *args: str, stdin_text: str = "") -> subprocess.CompletedProcess[bytes]:
        return await trio.run_process(
            [*self.command, *args],
            stdin=stdin_text.encode(),
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            cwd=self.directory,
            env=self.env,
            start_new_session=True,
            deliver_cancel=kill_process_group,
        )


async def _run_claude(cli: _Cli, prompt: Prompt, model_args: Sequence[str]) -> str:
    process = await cli.run(
        *("--print", "--safe-mode", "--tools=", "--strict-mcp-config", "--disable-slash-commands"),
        *("--no-session-persistence", "--output-format=json", f"--system-prompt={prompt.instructions}"),
        *model_args,
        stdin_text=prompt.data,
    )
    output = _parse_json_output(process)
    # With `verbose` in its settings, it prints every message, and the result last.
    result = output[-1] if isinstance(output, list) and output else output
    if not (isinstance(result, dict) and isinstance(result.get("result"), str)):
        raise _build_exit_error(process)
    if result.get("is_error"):
        raise ModelCallError(f"failed: {truncate_to_line(result['result'], 300)}")
    return str(result["result"])


async def _run_codex(cli: _Cli, prompt: Prompt, model_args: Sequence[str]) -> str:
    schema_path, instructions_path = cli.directory / "schema.json", cli.directory / "instructions.md"
    schema_path.write_text(json.dumps(prompt.schema))
    instructions_path.write_text(prompt.instructions, encoding="utf-8")
    feature_flags = [f"--config=features.{feature}=false" for feature in _CODEX_FEATURES]
    # No option disables all MCP servers, and their config file also defines the user's provider.
    listing = await cli.run("mcp", "list", "--json", *feature_flags)
    if not isinstance(servers := _parse_json_output(listing), list):
        raise _build_exit_error(listing)
    disabled_servers = ",".join(f"{json.dumps(server['name'])}={{enabled=false}}" for server in servers)
    overrides = (
        f"mcp_servers={{{disabled_servers}}}",
        f"model_instructions_file={json.dumps(str(instructions_path), ensure_ascii=False)}",
        *('approval_policy="never"', 'web_search="disabled"', "notify=[]", "project_doc_max_bytes=0"),
        *("skills.include_instructions=false", "agents.enabled=false"),
        "tools.experimental_request_user_input.enabled=false",
    )
    process = await cli.run(
        *("exec", "--ephemeral", "--skip-git-repo-check", "--sandbox=read-only", "--color=never"),
        f"--output-schema={schema_path}",
        *feature_flags,
        *(f"--config={override}" for override in overrides),
        *model_args,
        "-",
        stdin_text=prompt.data,
    )
    if process.returncode:
        raise _build_exit_error(process)
    return process.stdout.decode(errors="replace")


HEADLESS_RUNNERS: Mapping[str, Callable[[_Cli, Prompt, Sequence[str]], Awaitable[str]]] = {
    "claude": _run_claude,
    "codex": _run_codex,
}


def resolve_command(harness: str, config: Config, env: Mapping[str, str]) -> list[str]:
    driver = get_harness(harness).driver
    program, *leading_args = config.get_harness_config(harness).command or driver.command
    if path := shutil.which(program, path=env.get("PATH", os.defpath)):
        return [os.path.abspath(path), *leading_args]
    raise ModelCallError(f"needs {program}, which is not installed, or not on PATH; {driver.install_hint}")


async def complete_prompt(
    settings: ModelSettings, prompt: Prompt, env: Mapping[str, str], config: Config
) -> str:
    if settings.harness is None or settings.harness not in HEADLESS_RUNNERS:
        raise ModelCallError(f"cannot be run headless: only {' and '.join(HEADLESS_RUNNERS)} can")
    command = resolve_command(settings.harness, config, env)
    env = strip_session_variables(env)
    try:
        with tempfile.TemporaryDirectory(prefix="oko-model-", ignore_cleanup_errors=True) as directory:
            cli = _Cli(command, Path(directory), strip_oko_variables(env) | {"PWD": directory})
            model_args = [f"--model={settings.model}"] if settings.model else []
            return await HEADLESS_RUNNERS[settings.harness](cli, prompt, model_args)
    except OSError as error:
        raise ModelCallError(f"cannot be run: {error}") from error


def _parse_json_output(process: subprocess.CompletedProcess[bytes]) -> Any:
    try:
        return json.loads(process.stdout)
    except ValueError:
        raise _build_exit_error(process) from None


def _build_exit_error(process: subprocess.CompletedProcess[bytes]) -> ModelCallError:
    last_line = (process.stderr or process.stdout).decode(errors="replace").strip().rpartition("\n")[2]
    return ModelCallError(
        f"exited with status {process.returncode} and no answer: {truncate_to_line(last_line, 300)}"
    )
