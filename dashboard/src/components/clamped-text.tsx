// A text that shows its beginning until it is expanded.

import { useState } from "preact/hooks";
import { revealControls } from "../lib/controls.ts";
import { truncateText } from "../lib/format.ts";
import { Button } from "./buttons.tsx";

const MAX_LINE_COUNT = 4;
const MAX_LENGTH = 400;

export function ClampedText({ text }: { text: string }) {
  const [isExpanded, setIsExpanded] = useState(false);
  const excerpt = truncateText(text.split("\n", MAX_LINE_COUNT).join("\n"), MAX_LENGTH);
  return (
    <>
      <p class="prose">{revealControls(isExpanded ? text : excerpt)}</p>
      {excerpt !== text && (
        <Button variant="small" onClick={() => setIsExpanded(!isExpanded)}>
          {isExpanded ? "Show less" : "Show all"}
        </Button>
      )}
    </>
  );
}
