"""A screen as runs of styled text, for renderers that are not terminals."""

import re
from typing import Any

StyledRun = dict[str, Any]  # `text`; `fg` and `bg` as #rrggbb, and each of `_STYLE_FLAGS`, where they are set

_STYLE_FLAGS = {
    "1": "bold",
    "2": "faint",
    "3": "italic",
    "4": "underline",
    "7": "inverse",
    "8": "hidden",
    "9": "struck",
}
_COLOUR_LAYERS = {"38": "fg", "48": "bg"}
_PALETTE_ENTRY = re.compile(r"\x1b\]4;(\d+);rgb:(\w\w)/(\w\w)/(\w\w)\x1b\\")
_OSC_STRING = re.compile(r"\x1b\][^\x1b]*\x1b\\")
_SGR_SEQUENCE = re.compile(r"\x1b\[([\d;:]*)m")


def parse_styled_rows(formatted_text: str) -> list[list[StyledRun]]:
    """Parses the output of libghostty's formatter: the palette, then one attribute per sequence."""
    palette = {
        palette_index: f"#{''.join(rgb)}" for palette_index, *rgb in _PALETTE_ENTRY.findall(formatted_text)
    }
    style: StyledRun = {}
    rows = []
    for line in _OSC_STRING.sub("", formatted_text).split("\r\n"):
        styled_runs = []
        for index, part in enumerate(_SGR_SEQUENCE.split(line)):
            if index % 2:
                style = _apply_sgr(style, part, palette)
            elif part:
                styled_runs.append({"text": part, **style})
        rows.append(styled_runs)
    return rows


def _apply_sgr(style: StyledRun, parameters: str, palette: dict[str, str]) -> StyledRun:
    match re.split("[;:]", parameters):
        case ["0" | ""]:
            return {}
        case [colour_layer, "5", palette_index] if colour_layer in _COLOUR_LAYERS:
            return style | {_COLOUR_LAYERS[colour_layer]: palette[palette_index]}
        case [colour_layer, "2", *rgb] if colour_layer in _COLOUR_LAYERS:
            return style | {_COLOUR_LAYERS[colour_layer]: f"#{bytes(map(int, rgb)).hex()}"}
        case [flag, *_] if flag in _STYLE_FLAGS:
            return style | {_STYLE_FLAGS[flag]: True}
    return style
