// Turns the reply of `work.diff` into files of numbered lines.

import { parsePatch, type StructuredPatch, type StructuredPatchHunk } from "diff";
import type { DiffLine } from "../../components/diff-line.tsx";
import type { GetDiffResponse } from "../../feed/api.ts";

export type DiffFile = {
  path: string;
  /** Such as a rename, or a change of mode. */
  notes: string[];
  readonly lines: DiffLine[];
  lineCount: number;
  addedCount: number;
  removedCount: number;
};

const FILE_HEADER = "diff --git ";
const MODE_NAMES: Record<string, string> = {
  100755: "executable",
  120000: "symbolic link",
  160000: "submodule",
};

export function parseDiffFiles({
  patch,
  truncated,
  files,
}: Pick<GetDiffResponse, "patch" | "truncated" | "files">) {
  const sections = `\n${patch}`.split(`\n${FILE_HEADER}`).slice(1, truncated ? -1 : undefined);
  const filesByPath = new Map<string, DiffFile>();
  for (const section of sections) {
    const file = parseSection(`${FILE_HEADER}${section}`);
    const previous = filesByPath.get(file.path);
    filesByPath.set(file.path, previous ? joinSections(previous, file) : file);
  }
  for (const { path, added, removed } of truncated ? files : []) {
    const notes = ["not shown: over the size limit"];
    if (!filesByPath.has(path))
      filesByPath.set(path, {
        path,
        notes,
        lines: [],
        lineCount: 0,
        addedCount: added ?? 0,
        removedCount: removed ?? 0,
      });
  }
  return [...filesByPath.values()];
}

/** The lines are parsed at their first use, so that opening a long diff parses only the files in view. */
function parseSection(section: string): DiffFile {
  // The header is parsed alone, since the library trims a name in the `---` and `+++` lines.
  const [header] = parsePatch(section.split("\n--- ", 1)[0] ?? "") as [StructuredPatch];
  const hunkIndex = section.indexOf("\n@@ ");
  const hunkText = hunkIndex < 0 ? "" : section.slice(hunkIndex, section.endsWith("\n") ? -1 : undefined);
  let lines: DiffLine[] | undefined;
  return {
    path: stripPrefix(header.newFileName),
    notes: listNotes(header),
    get lines() {
      lines ??= parseLines(section);
      return lines;
    },
    lineCount: countOccurrences(hunkText, "\n"),
    addedCount: countOccurrences(hunkText, "\n+"),
    removedCount: countOccurrences(hunkText, "\n-"),
  };
}

function countOccurrences(text: string, substring: string) {
  let count = 0;
  for (let index = text.indexOf(substring); index >= 0; index = text.indexOf(substring, index + 1)) count++;
  return count;
}

function parseLines(section: string) {
  const hunkHeaders = section.match(/\n@@ [^\n]*/g) ?? [];
  const hunks = parsePatch(section.endsWith("\n") ? section : `${section}\n`)[0]?.hunks ?? [];
  const lines: DiffLine[] = [];
  for (const [index, hunk] of hunks.entries()) {
    lines.push({ kind: "header", text: hunkHeaders[index]?.slice(1) ?? "" });
    appendHunkLines(lines, hunk);
  }
  return lines;
}

/** Git writes a change of type, such as to a symbolic link, as a deletion and a creation. */
const joinSections = (deletion: DiffFile, creation: DiffFile): DiffFile => ({
  ...creation,
  notes: ["type changed", ...creation.notes.filter((note) => note !== "new")],
  lines: [...deletion.lines, ...creation.lines],
  lineCount: deletion.lineCount + creation.lineCount,
  removedCount: deletion.removedCount,
});

const stripPrefix = (name = "") => name.slice("a/".length);

function listNotes({
  isCreate,
  isDelete,
  isRename,
  isBinary,
  oldFileName,
  oldMode,
  newMode,
}: StructuredPatch) {
  return [
    isCreate && "new",
    isCreate && MODE_NAMES[newMode ?? ""],
    isDelete && "deleted",
    isRename && `renamed from ${stripPrefix(oldFileName)}`,
    oldMode && newMode && `mode ${oldMode} → ${newMode}`,
    isBinary && "binary",
  ].filter((note) => typeof note === "string");
}

function appendHunkLines(lines: DiffLine[], hunk: StructuredPatchHunk) {
  let { oldStart: oldNumber, newStart: newNumber } = hunk;
  for (const line of hunk.lines) {
    const text = line.slice(1);
    if (line[0] === "\\") lines.push({ kind: "header", text: "No newline at end of file" });
    else if (line[0] === "+") lines.push({ kind: "added", text, newNumber: newNumber++ });
    else if (line[0] === "-") lines.push({ kind: "removed", text, oldNumber: oldNumber++ });
    else lines.push({ kind: "context", text, oldNumber: oldNumber++, newNumber: newNumber++ });
  }
}
