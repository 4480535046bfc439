// An agent's text in an item.

import { DiffLineRow } from "../../components/diff-line.tsx";
import { revealControls } from "../../lib/controls.ts";
import { createLazyComponent } from "../../lib/lazy.tsx";
import { splitRequest } from "./item-text.ts";

type TextProps = { text: string };

/** Plain text until the parser has loaded, so that a plan is never absent above its buttons. */
export const LazyMarkdown = createLazyComponent<TextProps>(
  async () => (await import("../../components/markdown.tsx")).Markdown,
  ({ text }) => <p class="prose">{revealControls(text)}</p>,
);

export function VerbatimText({ text }: TextProps) {
  return <pre class="block">{revealControls(text)}</pre>;
}

export function RequestText({ text }: TextProps) {
  return splitRequest(revealControls(text)).map((block, index) =>
    "text" in block ? (
      <VerbatimText key={index} text={block.text} />
    ) : (
      <div key={index} class="request-diff">
        {block.diffLines.map((line, lineIndex) => (
          <DiffLineRow key={lineIndex} line={line} />
        ))}
      </div>
    ),
  );
}
