// Parses a command's output into styled spans of printable text.

import Anser from "anser";

export type AnsiSpan = { text: string; className: string };

// biome-ignore-start lint/suspicious/noControlCharactersInRegex: these patterns match control sequences
const CONTROL_STRING = /\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?/g; // OSC, DCS, SOS, PM and APC
const ESCAPE_SEQUENCE = /\x1b(?:\[[0-?]*[ -/]*[@-~]?|[ -/]*[0-~]?)/g;
const SGR_SEQUENCE = /\x1b\[[\d;]*m/g;
const COMPLETE_SGR_SEQUENCE = /^\x1b\[[\d;]*m$/;
const CONTROL_CHARACTER = /[^\P{Cc}\x1b\t\n\r]|\p{Bidi_Control}/gu;
// biome-ignore-end lint/suspicious/noControlCharactersInRegex: see the start of the range

const HUE_NAMES = ["red", "yellow", "green", "cyan", "blue", "magenta"];
const MAX_GRAY_CHROMA = 40;
const VISIBLE_DECORATIONS = ["bold", "dim", "italic", "underline", "strikethrough"];

export function parseAnsi(text: string): AnsiSpan[] {
  const printableText = text
    .replace(CONTROL_STRING, "")
    .replace(ESCAPE_SEQUENCE, (sequence) => (COMPLETE_SGR_SEQUENCE.test(sequence) ? sequence : ""))
    .replace(CONTROL_CHARACTER, "")
    .split("\n")
    .map(applyCarriageReturns)
    .join("\n");
  return Anser.ansiToJson(printableText, { remove_empty: true }).map((entry) => ({
    text: entry.content,
    className: getClassName(entry),
  }));
}

/** Keeps the last text that a line showed, and the styles that the overwritten text had set. */
function applyCarriageReturns(line: string) {
  if (!line.includes("\r")) return line;
  const segments = line.split("\r");
  const lastIndex = segments.findLastIndex((segment) => segment.replace(SGR_SEQUENCE, ""));
  return segments
    .map((segment, index) => (index === lastIndex ? segment : (segment.match(SGR_SEQUENCE) ?? []).join("")))
    .join("");
}

/** Every colour maps to one of the theme's, so no combination makes a text unreadable. */
function getClassName({ fg, bg, decorations }: Anser.AnserJsonEntry) {
  const color = bg ? `on-${getHueName(bg)}` : fg && getHueName(fg);
  return [color, ...decorations.filter((name) => VISIBLE_DECORATIONS.includes(name))]
    .filter(Boolean)
    .map((name) => `ansi-${name}`)
    .join(" ");
}

/** `color` is `RED, GREEN, BLUE`, each from 0 to 255. */
function getHueName(color: string) {
  const [red = 0, green = 0, blue = 0] = color.split(",").map(Number);
  const maximum = Math.max(red, green, blue);
  if (maximum - Math.min(red, green, blue) <= MAX_GRAY_CHROMA)
    return maximum > 64 && maximum < 192 ? "gray" : "default";
  const hueRadians = Math.atan2(Math.sqrt(3) * (green - blue), 2 * red - green - blue);
  return HUE_NAMES.at(Math.round((hueRadians * 3) / Math.PI));
}
