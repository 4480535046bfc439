"""What the tests must know of a real CLI. Nothing here uses Oko's code."""

import json

QUESTION_OPTIONS = [{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}]


class CliProfile:
    """Paths are relative to the home directory."""

    name: str
    transcript_glob: str
    config_directory: str
    root_variable: str  # moves `config_directory`
    permission_prompt: str  # on the screen, in the dialog for a shell command
    compaction_marker: bytes  # in the transcript
    new_session_commands: tuple[str, ...]  # each opens another session in the same process
    menu_command: str  # opens a menu that Esc closes
    compact_command = "/compact"
    headless_arguments: tuple[str, ...] = ("-p",)  # a prompt follows
    external_arguments: tuple[str, ...] = ()  # for a launch outside Oko, which must run newly installed hooks
    next_option_key = "down"  # in a permission dialog
    files_that_need_trust: tuple[str, ...] = ()  # JSON files, without which a directory raises no dialog
    exits_without_trust = True
    drops_return_after_denial = False  # for about a second
    # By name: the content that `RealClis.merge_settings` adds. `keys` rebinds Return.
    settings_variants = frozendict()
    # The files that hold the user's settings, which no launch may change.
    settings_files: tuple[str, ...] = ()
    first_run_settings = frozendict()  # what the CLI itself adds to them at its first run
    startup_cache_files = frozendict()  # as `settings_variants`; they spare it the work of a first launch
    daemon_arguments: frozenset[str] = frozenset()  # each marks a process that detaches from the CLI
    defers_transcript = False  # until its first response
    refuses_typed_mention = False  # `@file` would attach the file
    escapes_at_signs = False  # each typed `@` gets a backslash
    three_line_paste_marker = ""  # what its composer shows instead of such a paste
    escapes_channel_slash = False  # a text that starts with `/` gets a prefix, on the channel too
    stores_redirect_asynchronously = False  # during the call, but after it has accepted the redirect
    drops_call_at_redirect = False  # that precedes the call's dialog
    reports_dialogs_by_hook = True  # outside Oko
    splits_hook_context = False  # into several parts
    marks_headless_by_hook = False  # its transcript alone does not show a headless run
    outside_call_output_platforms = ("linux", "darwin")

    def build_environment(self, home, model_url):
        """One environment serves every CLI, so no variable may affect another."""
        return {}

    def build_files(self, home, project, model_url):
        """Each file's text, or its JSON value."""
        raise NotImplementedError

    def get_arguments(self, home, asks_permission):
        """With `asks_permission`, a step with `approval` opens a dialog. Otherwise no shell call does."""
        raise NotImplementedError

    def get_prompt_arguments(self, prompt):
        """The arguments that submit `prompt` at the start of an interactive session."""
        return [prompt]

    def build_tool_arguments(self, step):
        """Maps each of its tools that can execute `step` to the call's arguments."""
        raise NotImplementedError

    def extract_operator_content(self, record):
        """The text, or the list of text blocks, of a record that is a message to the session."""
        raise NotImplementedError

    def list_transcripts(self, home, session=""):
        paths = home.glob(self.transcript_glob)
        return sorted(path for path in paths if session in str(path.relative_to(home)))

    def read_operator_texts(self, home, session=""):
        lines = (line for path in self.list_transcripts(home, session) for line in read_complete_lines(path))
        contents = (self.extract_operator_content(json.loads(line)) for line in lines)
        return [
            content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
            for content in contents
            if content
        ]

    def has_compacted(self, home, session):
        return any(
            self.compaction_marker in path.read_bytes() for path in self.list_transcripts(home, session)
        )

    def move_config_directory(self, home, target):
        """Returns the value for `root_variable`."""
        return (home / self.config_directory).rename(target)

    def start_with_new_hooks(self, oko, name):
        """Starts an agent after `oko hooks install`, and returns its terminal."""
        return oko.start(name, harness=self.name)


def build_question(step):
    return {"question": step.ask, "header": "Choice", "options": QUESTION_OPTIONS}


def read_complete_lines(path):
    return path.read_bytes().split(b"\n")[:-1]
