// The rows of the diff's virtual list: a file's header, a line, and a comment's editor.

import { ChevronDown, ChevronRight, Trash2 } from "lucide-preact";
import { memo } from "preact/compat";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { isReadOnly } from "../../auth/credentials.ts";
import { type DiffLine, DiffLineRow } from "../../components/diff-line.tsx";
import { revealControls } from "../../lib/controls.ts";
import { isSubmitKey } from "../../lib/keys.ts";
import { formatLocation, formatPath, getLineNumber, type LocatedComment } from "./comments.ts";
import { LineCounts } from "./parts.tsx";
import type { DiffFile } from "./patch.ts";
import { commentToFocus, deleteComment, openComment, updateComment } from "./review-draft.ts";

export function FileLabel({ file }: { file: DiffFile }) {
  return (
    <>
      <span class="file-name">
        <bdi class="mono">{formatPath(file.path)}</bdi>{" "}
        {file.notes.length > 0 && <bdi class="note">{formatPath(file.notes.join(", "))}</bdi>}
      </span>{" "}
      <LineCounts added={file.addedCount} removed={file.removedCount} />
    </>
  );
}

type FileHeaderProps = {
  file: DiffFile;
  isCollapsed: boolean;
  onToggle: () => void;
  /** If it is set, the header takes the focus, and then calls it. */
  onFocusTaken: (() => void) | null;
};

export function FileHeader({ file, isCollapsed, onToggle, onFocusTaken }: FileHeaderProps) {
  const button = useRef<HTMLButtonElement>(null);
  useEffect(() => {
    if (!onFocusTaken) return;
    // The list hides a row until it has measured it, and a hidden element takes no focus.
    let frameId = requestAnimationFrame(function takeFocus() {
      button.current?.focus({ preventScroll: true });
      if (document.activeElement === button.current) onFocusTaken();
      else frameId = requestAnimationFrame(takeFocus);
    });
    return () => cancelAnimationFrame(frameId);
  }, [onFocusTaken]);
  return (
    <h3>
      <button
        ref={button}
        type="button"
        class="file-header row-target"
        aria-expanded={!isCollapsed}
        onClick={onToggle}
      >
        {isCollapsed ? <ChevronRight /> : <ChevronDown />}
        <FileLabel file={file} />
      </button>
    </h3>
  );
}

type LineRowProps = {
  workKey: string;
  file: DiffFile;
  line: DiffLine;
  located: LocatedComment[] | undefined;
};

/** A line, and under it its comments. */
export const LineRow = memo(function LineRow({ workKey, file, line, located }: LineRowProps) {
  const button = useRef<HTMLButtonElement>(null);
  const numbers = (
    <>
      <span data-number={line.oldNumber} />
      <span data-number={line.newNumber} />
    </>
  );
  const gutter =
    line.kind === "header" || isReadOnly.value ? (
      <span class="line-numbers">{numbers}</span>
    ) : (
      <button
        ref={button}
        type="button"
        class="line-numbers row-target"
        aria-label={`Comment on ${line.kind === "removed" ? "removed " : ""}line ${getLineNumber(line)} of ${formatPath(file.path)}`}
        onClick={() => openComment(workKey, file, line)}
      >
        {numbers}
      </button>
    );
  return (
    <>
      <DiffLineRow line={{ ...line, text: revealControls(line.text) }} gutter={gutter} />
      {located?.map((entry) => (
        <div key={entry.comment.id} class="line-comment">
          <CommentEditor workKey={workKey} located={entry} onLeave={() => button.current?.focus()} />
        </div>
      ))}
    </>
  );
});

type CommentEditorProps = { workKey: string; located: LocatedComment; onLeave?: () => void };

/** Each input is stored at once. With `onLeave`, Escape and Ctrl+Enter end the edit. */
export function CommentEditor({ workKey, located, onLeave }: CommentEditorProps) {
  const { id, text } = located.comment;
  const textarea = useRef<HTMLTextAreaElement>(null);
  const shouldFocus = commentToFocus.value === id;
  useLayoutEffect(() => {
    if (!shouldFocus) return;
    textarea.current?.focus();
    commentToFocus.value = null;
  }, [shouldFocus]);

  function handleKey(event: KeyboardEvent) {
    if (!onLeave || event.isComposing || !(event.key === "Escape" || isSubmitKey(event))) return;
    event.preventDefault();
    onLeave();
    if (!text.trim()) deleteComment(workKey, id);
  }

  const location = formatLocation(located);
  return (
    <div class="comment-editor">
      <textarea
        ref={textarea}
        rows={2}
        aria-label={`Comment on ${location}`}
        placeholder="A comment, kept until you send the review"
        value={text}
        onInput={(event) => updateComment(workKey, id, event.currentTarget.value)}
        onKeyDown={handleKey}
      />
      <button
        type="button"
        class="icon-button"
        aria-label={`Delete the comment on ${location}`}
        title="Delete"
        onClick={() => {
          onLeave?.();
          deleteComment(workKey, id);
        }}
      >
        <Trash2 />
      </button>
    </div>
  );
}
