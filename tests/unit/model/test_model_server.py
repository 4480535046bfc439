"""`oko model`, against a scripted server."""

import json
from typing import Literal

from hypothesis import given
from hypothesis import strategies as st

from oko.core.model import ModelResponse, PromptTemplate


class Label(ModelResponse):
    kind: Literal["rule", "order"]


class Labels(ModelResponse):
    labels: list[Label]


def test_a_nested_schema_is_strict_and_has_no_references():
    label = PromptTemplate("Label them.", Labels).build_prompt({}).schema["properties"]["labels"]["items"]

    assert label["properties"]["kind"] == {"type": "string", "enum": ["order", "rule"]}
    assert (label["additionalProperties"], label["required"]) == (False, ["kind"])


@given(st.text() | st.text('@$<>"\\\n}u0'))
def test_any_text_is_quoted_losslessly_without_mention_characters(text):
    quoted_data = PromptTemplate("Label it.", Label).build_prompt({"text": text}).data

    assert json.loads(quoted_data) == {"text": text}
    assert not set(quoted_data) & set("@$<\n")
