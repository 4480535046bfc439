// One line of a diff, for a session's edit, a permission request and a work item's changes.

import type { ComponentChildren } from "preact";
import "./diff-line.css";

export type DiffLine = {
  kind: "added" | "removed" | "context" | "header";
  text: string;
  oldNumber?: number;
  newNumber?: number;
};

const MARKERS = { added: "+", removed: "-", context: " ", header: "" };

/** `gutter` precedes the text, and holds such things as line numbers. */
export function DiffLineRow({ line, gutter }: { line: DiffLine; gutter?: ComponentChildren }) {
  return (
    <div class={`diff-line ${line.kind}`}>
      {gutter}
      <span class="diff-marker">{MARKERS[line.kind]}</span>
      <span class="diff-text">{line.text}</span>
    </div>
  );
}
