// A command's output, in colour.

import { useMemo } from "preact/hooks";
import { parseAnsi } from "../lib/ansi.ts";
import "./ansi.css";

/** Renders inline content: the parent sets the font and `white-space`. */
export function AnsiText({ text }: { text: string }) {
  const spans = useMemo(() => parseAnsi(text), [text]);
  return (
    <>
      {spans.map((span, index) =>
        span.className ? (
          <span key={index} class={span.className}>
            {span.text}
          </span>
        ) : (
          span.text
        ),
      )}
    </>
  );
}
