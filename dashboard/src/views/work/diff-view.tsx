// A work item's diff: the list of its files, and their lines in one virtual list.

import { MessageSquare, RefreshCw } from "lucide-preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Virtualizer, type VirtualizerHandle } from "virtua";
import { Button, WritableOnly } from "../../components/buttons.tsx";
import type { GetDiffResponse, WorkRow } from "../../feed/api.ts";
import { formatCount } from "../../lib/format.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import { formatPath, listWrittenComments, locateComments } from "./comments.ts";
import { FileHeader, FileLabel, LineRow } from "./diff-rows.tsx";
import { LineCounts } from "./parts.tsx";
import { type DiffFile, parseDiffFiles } from "./patch.ts";
import { openReviewDialog } from "./review-dialog.tsx";
import { getComments } from "./review-draft.ts";
import "./diff.css";

const BUFFER_SIZE_PX = 200;
const LINES_PER_ROW = 8; // so that most frames of a scroll render nothing
const ESTIMATED_ROW_HEIGHT_PX = 152;
const NO_PATHS: string[] = [];

/** The file's lines from `startIndex`, or with none, its header. */
type Row = { key: string; file: DiffFile; startIndex?: number };

/** `onUpdate` is set while a newer diff exists. */
type DiffViewProps = { row: WorkRow; diff: GetDiffResponse; onUpdate: (() => void) | null };

export function DiffView({ row, diff, onUpdate }: DiffViewProps) {
  const files = useMemo(() => parseDiffFiles(diff), [diff]);
  const collapsedSignal = getStoredSignal(`work-collapsed:${row.key}`, NO_PATHS);
  const collapsedPaths = collapsedSignal.value;
  const rows = useMemo(() => listRows(files, new Set(collapsedPaths)), [files, collapsedPaths]);
  const draftComments = getComments(row.key).value;
  const comments = useMemo(() => locateComments(files, draftComments), [files, draftComments]);
  const commentsByLine = Map.groupBy(comments, ({ line }) => line);
  const commentCount = listWrittenComments(comments).length;

  const { container, scroller, startMargin } = useScrollParent();
  const list = useRef<VirtualizerHandle>(null);
  const toolbar = useRef<HTMLDivElement>(null);
  const [scrolledPath, setScrolledPath] = useState<string | null>(null);
  const [focusedPath, setFocusedPath] = useState<string | null>(null);

  function updateScrolledPath(offset: number) {
    const topOffset = offset + (toolbar.current?.offsetHeight ?? 0) + 1;
    const topRow = topOffset > startMargin ? rows[list.current?.findItemIndex(topOffset) ?? 0] : undefined;
    setScrolledPath(topRow?.file.path ?? null);
  }

  function toggleFile({ path }: DiffFile) {
    collapsedSignal.value = collapsedPaths.includes(path)
      ? collapsedPaths.filter((other) => other !== path)
      : [...collapsedPaths, path];
  }

  const scrollToFile = useRef((_file: DiffFile) => {});
  scrollToFile.current = (file) => {
    const index = rows.findIndex((other) => other.file === file);
    list.current?.scrollToIndex(index, { offset: -(toolbar.current?.offsetHeight ?? 0) });
    setFocusedPath(file.path);
  };
  // The same element, so that a comment's input or a scroll does not render thousands of files again.
  const fileList = useMemo(
    () => <FileList files={files} onSelect={(file) => scrollToFile.current(file)} />,
    [files],
  );

  return (
    <section aria-label="Changes" class="changes">
      <div ref={toolbar} class="changes-toolbar">
        <h2>Changes</h2>
        <bdi class="mono muted scrolled-path">{scrolledPath !== null && formatPath(scrolledPath)}</bdi>
        {onUpdate && (
          <Button variant="small" title="The diff has changed since it was loaded" onClick={onUpdate}>
            <RefreshCw /> Show newer diff
          </Button>
        )}
        <WritableOnly>
          <Button
            variant={commentCount ? "small primary" : "small"}
            onClick={() => openReviewDialog({ row, files })}
          >
            <MessageSquare /> Review{commentCount > 0 && ` (${commentCount})`}
          </Button>
        </WritableOnly>
      </div>
      {diff.truncated && (
        <p class="read-errors">The diff is over the page's size limit, so its last files show no lines.</p>
      )}
      {files.length ? fileList : <p class="muted">Nothing has changed yet.</p>}
      <div ref={container} class="card diff-rows" hidden={!files.length}>
        <Virtualizer
          ref={list}
          data={rows}
          scrollRef={scroller}
          startMargin={startMargin}
          itemSize={ESTIMATED_ROW_HEIGHT_PX}
          bufferSize={BUFFER_SIZE_PX}
          onScroll={updateScrolledPath}
        >
          {({ key, file, startIndex }: Row) =>
            startIndex !== undefined ? (
              <div key={key} class="diff-line-group">
                {file.lines.slice(startIndex, startIndex + LINES_PER_ROW).map((line, index) => (
                  <LineRow
                    key={index}
                    workKey={row.key}
                    file={file}
                    line={line}
                    located={commentsByLine.get(line)}
                  />
                ))}
              </div>
            ) : (
              <FileHeader
                key={key}
                file={file}
                isCollapsed={collapsedPaths.includes(file.path)}
                onToggle={() => toggleFile(file)}
                onFocusTaken={file.path === focusedPath ? () => setFocusedPath(null) : null}
              />
            )
          }
        </Virtualizer>
      </div>
    </section>
  );
}

const listRows = (files: DiffFile[], collapsedPaths: Set<string>) =>
  files.flatMap((file): Row[] => [
    { key: `:${file.path}`, file },
    ...Array.from(
      { length: collapsedPaths.has(file.path) ? 0 : Math.ceil(file.lineCount / LINES_PER_ROW) },
      (_, index) => ({ key: `${index}:${file.path}`, file, startIndex: index * LINES_PER_ROW }),
    ),
  ]);

/** The page scrolls as a whole, so the list needs the height of what precedes `container`. */
function useScrollParent() {
  const container = useRef<HTMLDivElement>(null);
  const scroller = useRef(document.querySelector("main"));
  const [startMargin, setStartMargin] = useState(0);
  useLayoutEffect(() => {
    const [element, main] = [container.current, scroller.current];
    if (!element || !main?.firstElementChild) return;
    const observer = new ResizeObserver(() =>
      setStartMargin(
        Math.round(element.getBoundingClientRect().top - main.getBoundingClientRect().top + main.scrollTop),
      ),
    );
    observer.observe(main.firstElementChild);
    return () => observer.disconnect();
  }, []);
  return { container, scroller, startMargin };
}

function FileList({ files, onSelect }: { files: DiffFile[]; onSelect: (file: DiffFile) => void }) {
  const sumCounts = (field: "addedCount" | "removedCount") =>
    files.reduce((sum, file) => sum + file[field], 0);
  return (
    <details class="card file-list" open>
      <summary>
        {formatCount(files.length, "file")}{" "}
        <LineCounts added={sumCounts("addedCount")} removed={sumCounts("removedCount")} />
      </summary>
      <ul aria-label="Files">
        {files.map((file) => (
          <li key={file.path}>
            <button type="button" onClick={() => onSelect(file)}>
              <FileLabel file={file} />
            </button>
          </li>
        ))}
      </ul>
    </details>
  );
}
