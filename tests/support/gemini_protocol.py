"""Encodes a scripted step for Google's `generateContent` API."""

import json

from tests.support.clis.gemini import COMPACTION_SUMMARY
from tests.support.model_protocols import ModelApi, generate_id, stream_words

LONG_HISTORY_LENGTH = 100_000


class GenerateContentApi(ModelApi):
    def __init__(self, body):
        super().__init__(body)
        self.tools = [
            {"name": declaration["name"], "parameters": declaration.get("parametersJsonSchema")}
            for tool in body.get("tools") or []
            for declaration in tool.get("functionDeclarations", [])
        ]

    def iter_history(self):
        for content in self.body["contents"]:
            for part in content["parts"]:
                if "functionResponse" in part:
                    yield "result", ""
                elif "text" in part:
                    yield content["role"], part["text"]

    def build_response(self, step):
        is_compaction = "<state_snapshot>" in json.dumps(self.body["contents"][-1])
        return self._build_chunk([{"text": COMPACTION_SUMMARY if is_compaction else step.say}], is_final=True)

    def iter_events(self, step):
        if step.think:
            yield self._build_chunk([{"text": step.think, "thought": True}])
        for word in stream_words(step) if step.say else ():
            yield self._build_chunk([{"text": word}])
        last_part = {"text": ""}
        if call := self.call(step):
            last_part = {"functionCall": {"name": call[0]["name"], "args": json.loads(call[1])}}
        yield self._build_chunk([last_part], is_final=True)

    def encode_event(self, event):
        return f"data: {json.dumps(event)}\r\n\r\n"

    def _count_prompt_tokens(self):
        """Gemini CLI keeps a compaction only if the result is shorter than the last prompt."""
        history_length = len(json.dumps(self.body["contents"]))
        return history_length // 3 if history_length > LONG_HISTORY_LENGTH else 100

    def _build_chunk(self, parts, is_final=False):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
        if not is_final:
            return {"candidates": [candidate]}
        candidates = [candidate | {"finishReason": "STOP"}]
        usage = {"promptTokenCount": self._count_prompt_tokens(), "candidatesTokenCount": 20}
        return {"candidates": candidates, "usageMetadata": usage, "responseId": generate_id("resp")}
