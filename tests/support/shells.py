"""Real shells, for tests of the commands that Oko prints."""

import subprocess

SHELL_NAMES = ["sh", "bash", "zsh", "fish"]
SPECIAL_VALUES = [
    "x\\' ; touch injected ; #",
    "a\\",
    "$(touch injected) `touch injected` (touch injected)",
    "=ls",
    "%self",
    "~",
    "{a,b} * ? [a] !!",
]


def run_in_shell(shell, command, **options):
    result = subprocess.run([shell, "-c", command], capture_output=True, check=False, **options)
    assert result.returncode == 0, (command, result.stderr)
    return result.stdout.decode()


def parse_in_shell(shell, quoted_arguments):
    return run_in_shell(shell, f"printf '%s\\0' {quoted_arguments}").split("\0")[:-1]
