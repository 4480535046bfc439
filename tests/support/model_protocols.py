"""Encodes a scripted step for each provider's API."""

import json
import re
import time
import uuid

from tests.support.clis import PROFILES

CLAUDE_STEERING_FRAME = "The user sent a new message while you were working"  # in a system message


def generate_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def stream_words(step):
    words = re.findall(r"\S+\s*", step.say) if step.seconds else [step.say]
    for word in words:
        yield word
        time.sleep(step.seconds / len(words))


def select_arguments(step, tool):
    """Returns the arguments with which `tool` executes `step`, or None. CLIs' tools can share a name."""
    schema = tool.get("input_schema") or tool.get("parameters") or {}
    required_keys, known_keys = set(schema.get("required", ())), set(schema.get("properties", ()))
    name = tool.get("name", "").removeprefix("_")  # OMP's prefix
    candidates = [profile.build_tool_arguments(step).get(name) for profile in PROFILES.values()]
    arguments = min(
        filter(None, candidates),
        key=lambda candidate: len(required_keys - candidate.keys()) + len(candidate.keys() - known_keys),
        default=None,
    )
    return arguments and arguments | ({"i": "Scripted"} if "i" in required_keys else {})  # OMP's intent


class ModelApi:
    def __init__(self, body):
        self.body = body
        # Codex groups some of its tools in namespaces.
        self.tools = [
            tool | ({"namespace": group["name"]} if "tools" in group else {})
            for group in body.get("tools") or []
            for tool in group.get("tools", [group])
        ]

    def is_side_request(self):
        requests_schema = "json_schema" in json.dumps([self.body.get("text"), self.body.get("output_config")])
        is_classifier = "Answer with exactly one of" in json.dumps(self.body.get("messages"))  # OMP's
        return requests_schema or is_classifier or not self.tools

    def encode_event(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    def call(self, step):
        """Returns the offered tool that executes `step` and its JSON arguments, or None."""
        for tool in self.tools:
            if step.tool and tool.get("name", "").endswith(step.tool[0]):
                return tool, json.dumps(step.tool[1])
            if arguments := select_arguments(step, tool):
                return tool, json.dumps(arguments)
        return None


class MessagesApi(ModelApi):
    def iter_history(self):
        for message in self.body["messages"]:
            content = message["content"]
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"] == "tool_result":
                    yield "result", ""
                elif block["type"] == "text":
                    is_steered = block["text"].startswith(CLAUDE_STEERING_FRAME)
                    yield "user" if is_steered else message["role"], block["text"]

    def build_response(self, step):
        return self._build_message([{"type": "text", "text": step.say}], "end_turn")

    def iter_events(self, step):
        yield {"type": "message_start", "message": self._build_message([], None)}
        for index, (block, deltas) in enumerate(self._generate_blocks(step)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop_delta = {"stop_reason": "tool_use" if self.call(step) else "end_turn", "stop_sequence": None}
        yield {"type": "message_delta", "delta": stop_delta, "usage": {"output_tokens": 20}}
        yield {"type": "message_stop"}

    def _build_message(self, content, stop_reason):
        return {
            "id": generate_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
            "content": content,
            "stop_reason": stop_reason,
            "usage": {"input_tokens": 100, "output_tokens": 1},
        }

    def _generate_blocks(self, step):
        if step.think:
            thinking_delta = {"type": "thinking_delta", "thinking": step.think}
            signature = {"type": "signature_delta", "signature": "c2lnbmVk"}
            yield {"type": "thinking", "thinking": "", "signature": ""}, [thinking_delta, signature]
        if step.say:
            yield (
                {"type": "text", "text": ""},
                ({"type": "text_delta", "text": word} for word in stream_words(step)),
            )
        if call := self.call(step):
            tool, arguments = call
            block = {"type": "tool_use", "id": generate_id("toolu"), "name": tool["name"], "input": {}}
            yield block, [{"type": "input_json_delta", "partial_json": arguments}]


class ResponsesApi(ModelApi):
    def iter_history(self):
        for item in self.body["input"]:
            if item.get("type", "").endswith("_output"):
                yield "result", ""
            elif "role" in item:
                yield from ((item["role"], part.get("text", "")) for part in item.get("content", []))

    def iter_events(self, step):
        response = {"id": generate_id("resp")}
        yield {"type": "response.created", "response": response}
        if step.think:
            summary = [{"type": "summary_text", "text": step.think}]
            yield self._build_done_event(type="reasoning", id=generate_id("rs"), summary=summary)
        call = self.call(step)
        if step.say:
            message_phase = "commentary" if call else "final_answer"
            message = {
                "type": "message",
                "id": generate_id("msg"),
                "role": "assistant",
                "phase": message_phase,
            }
            yield {"type": "response.output_item.added", "item": message | {"content": []}}
            for word in stream_words(step):
                yield {"type": "response.output_text.delta", "item_id": message["id"], "delta": word}
            yield self._build_done_event(**message, content=[{"type": "output_text", "text": step.say}])
        if call:
            tool, arguments = call
            names = {key: tool[key] for key in ("name", "namespace") if key in tool}
            yield self._build_done_event(
                type="function_call", call_id=generate_id("call"), arguments=arguments, **names
            )
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        yield {"type": "response.completed", "response": response | {"usage": usage}}

    @staticmethod
    def _build_done_event(**item):
        return {"type": "response.output_item.done", "item": item}
