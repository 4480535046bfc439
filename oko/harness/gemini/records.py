"""The schema of Gemini CLI's records, and the texts in them."""

import re
from typing import Any

import msgspec
from msgspec import Struct, field

from oko.core.transcripts.events import TokenUsage
from oko.harness.decoding import TokenCount

SHELL_TOOL = "run_shell_command"
SESSION_CONTEXT_TAG, HOOK_CONTEXT_TAG = "<session_context>", "<hook_context>"
SUMMARY_PREFIXES = ("<state_snapshot>", "<scratchpad>")
# Gemini CLI records these texts of its own as user messages. The model responds to the first group.
PROMPT_PREFIXES = ("[System: ", "System: Potential loop", "System: Please continue", "User steering update:")
CONTEXT_PREFIXES = (
    *(SESSION_CONTEXT_TAG, HOOK_CONTEXT_TAG, "This is the Gemini CLI. We are setting up the context"),
    *("I ran the following shell command:\n```", "- **Workspace Directories:**"),
    *("Here is the user's editor context as", "Here is a summary of changes in the user's editor context"),
)

_WRAPPED_OUTPUT = re.compile(r"<untrusted_context>\n(.*)\n</untrusted_context>", re.DOTALL)
_EXIT_CODE_LINE = re.compile(r"^(?:Exit Code: [1-9]|Signal: (?!\(none\))|Error: (?!\(none\)))", re.MULTILINE)
_SHELL_TRAILER = re.compile(r"(?:\n(?:Error|Exit Code|Signal|Background PIDs|Process Group PGID): .*)+\Z")
_MAX_TRAILER_LENGTH = 2000


class _ToolResponse(Struct, gc=False):
    output: Any = None
    error: Any = None


class _FunctionResponse(Struct, gc=False):
    id: str | None = None
    response: _ToolResponse | None = None


class _Media(Struct, rename="camel", gc=False):
    mime_type: str = ""


class Part(Struct, rename="camel", gc=False):
    text: str | None = None
    function_response: _FunctionResponse | None = None
    inline_data: _Media | None = None
    file_data: _Media | None = None


Parts = str | list[Part | str] | Part | None


class CallRecord(Struct, gc=False):
    id: str = ""
    name: str = ""
    args: Any = None
    status: str = ""
    timestamp: Any = None
    result: Parts = None


class Thought(Struct, gc=False):
    subject: str | None = None
    description: str | None = None


class Tokens(Struct, gc=False):
    input: TokenCount | None = 0  # includes `cached`
    output: TokenCount | None = 0
    cached: TokenCount | None = 0
    thoughts: TokenCount | None = 0
    tool: TokenCount | None = 0

    @property
    def normalized_usage(self) -> TokenUsage:
        """Thoughts are billed as output, and the prompts of the provider's tools as input."""
        cached_tokens = self.cached or 0
        input_tokens = max((self.input or 0) - cached_tokens, 0) + (self.tool or 0)
        return TokenUsage(input_tokens, (self.output or 0) + (self.thoughts or 0), cached_tokens)


class MetadataUpdate(Struct, rename="camel", gc=False):
    session_id: str | None = None  # written at a resume and at a compaction
    summary: str | None = None
    messages: list[msgspec.Raw] | None = None  # older versions rewrite the whole history


class Record(Struct, rename="camel", gc=False):
    """A message, the header or an update."""

    id: str = ""
    type: str = ""
    timestamp: Any = None
    content: Parts = None
    display_content: Parts = None  # what was typed, if the model received something else
    thoughts: list[Thought] | None = None
    tokens: Tokens | None = None
    model: str | None = None
    tool_calls: list[CallRecord] | None = None
    session_id: str | None = None
    start_time: Any = None
    project_root: str | None = None  # `SessionDocument` adds it
    summary: str | None = None
    update: MetadataUpdate | None = field(default=None, name="$set")
    patch: msgspec.Raw = field(default=msgspec.Raw(), name="$patch")
    rewind_target: str | None = field(default=None, name="$rewindTo")


parse_record = msgspec.json.Decoder(Record).decode


def list_parts(content: Parts) -> list[Part]:
    parts = content if isinstance(content, list) else [] if content is None else [content]
    return [Part(part) if isinstance(part, str) else part for part in parts]


def list_texts(content: Parts) -> list[str]:
    """An attachment is rendered as its media type in brackets. A tool's response is omitted."""
    texts = []
    for part in list_parts(content):
        if part.text is not None:
            texts.append(part.text)
        elif media := part.inline_data or part.file_data:
            texts.append(f"[{media.mime_type.partition('/')[0] or 'file'}]")
    return texts


def extract_result_text(call: CallRecord) -> str:
    """Without Gemini CLI's wrapper and label, so that the first line of output starts a line."""
    texts = []
    for part in list_parts(call.result):
        if response := part.function_response and part.function_response.response:
            value = response.error or response.output or ""
            texts.append(value if isinstance(value, str) else msgspec.json.encode(value).decode())
    text = "\n".join([*texts, *list_texts(call.result)])
    if wrapper_match := _WRAPPED_OUTPUT.match(text):
        text = wrapper_match[1] + text[wrapper_match.end() :]
    if call.name == SHELL_TOOL:
        header, label, output = text.partition("Output: ")
        if label and (not header or header.startswith("Command: ")):  # older versions repeat the command
            return header + output
    return text


def has_command_failed(result_text: str) -> bool | None:
    """None if the result does not show that the command has exited."""
    ending = result_text[-_MAX_TRAILER_LENGTH:].partition(f"\n\n{HOOK_CONTEXT_TAG}")[0]
    trailer_match = _SHELL_TRAILER.search(ending)
    return bool(_EXIT_CODE_LINE.search(trailer_match[0])) if trailer_match else None
