// Splits an item's plain text, as oko/core/inbox/rules.py joins it, into the parts that are drawn differently.

import type { DiffLine } from "../../components/diff-line.tsx";
import type { InboxDialog, InboxItem } from "../../feed/api.ts";

export type RequestBlock = { text: string } | { diffLines: DiffLine[] };

const LINE_KINDS: Record<string, DiffLine["kind"]> = { "+": "added", "-": "removed", " ": "context" };
const PATCH_FILE_HEADER = /^\*\*\* (Add|Update|Delete) File: /; // of Codex's patches
const SHELL_TITLE = /^(\s*(\w*shell\w*|bash|exec|exec_command|run)( command)?(:|\s*$)|\$ )/i;
const RETRY_COMMAND =
  /^oko (?<restart>restart \S+ && oko )?sessions (?<verb>send|resume) (?:'[^']*'|[^\s']+)(?: --submit)?(?: --defect '?(?<defect>[^\s']+)'?)? --text-of '?(?<textOf>[^\s']+)'?$/;

/** Returns the request as one text if it has a shell command, whose lines could otherwise pass for a diff. */
export function splitRequest(request: string): RequestBlock[] {
  const lines = request.split(/\r?\n/);
  const blocks = splitDiffs(lines);
  const hasCommand = blocks.some(
    (block) => "text" in block && block.text.split("\n").some((line) => SHELL_TITLE.test(line)),
  );
  return hasCommand ? [{ text: lines.join("\n") }] : blocks;
}

/** Every line is in one block, in order, except that a diff's two file headers become one. */
function splitDiffs(lines: string[]) {
  const blocks: RequestBlock[] = [];
  for (let index = 0; index < lines.length; index++) {
    const line = lines[index] ?? "";
    const block = blocks.at(-1);
    const fileHeader = parseFileHeader(lines.slice(index, index + 3));
    // A screen has dropped the space that marks an empty context line.
    const isEmptyContext = !line && /^([-+ ]|$)/.test(lines[index + 1] ?? "end");
    const kind = isEmptyContext ? "context" : LINE_KINDS[line.charAt(0)];
    const isInDiff = block && "diffLines" in block;
    let diffLine: DiffLine | undefined;
    if (fileHeader) index++;
    if (
      fileHeader ||
      line.startsWith("@@ ") ||
      PATCH_FILE_HEADER.test(line) ||
      (isInDiff && /^(@@|\\ )/.test(line))
    )
      diffLine = { kind: "header", text: fileHeader ?? line };
    else if (isInDiff && kind) diffLine = { kind, text: line.slice(1) };

    if (diffLine && isInDiff) block.diffLines.push(diffLine);
    else if (diffLine) blocks.push({ diffLines: [diffLine] });
    else if (block && "text" in block) block.text += `\n${line}`;
    else blocks.push({ text: line });
  }
  return blocks.filter((block) => !("text" in block) || block.text.trim());
}

function parseFileHeader([oldLine, newLine, hunkLine]: string[]) {
  if (!(oldLine?.startsWith("--- ") && newLine?.startsWith("+++ ") && hunkLine?.startsWith("@@")))
    return null;
  const [oldPath, newPath] = [oldLine.slice(4), newLine.slice(4)];
  if (oldPath === "/dev/null") return `${newPath} (new file)`;
  if (newPath === "/dev/null") return `${oldPath} (deleted)`;
  return oldPath === newPath ? newPath : `${oldPath} → ${newPath}`;
}

/** Returns each option's description, and the request's lines that repeat no question or option. */
export function splitQuestionRequest({ request, questions }: Pick<InboxDialog, "request" | "questions">) {
  const descriptions = questions.map((question) => question.options.map(() => ""));
  const otherLines: string[] = [];
  let index = -1;
  for (const line of request.split("\n").filter((line) => line.trim())) {
    const prefixes = questions[index]?.options.map((label, offset) => `${offset + 1}. ${label}: `) ?? [];
    const optionIndex = prefixes.findIndex((prefix) => `${line.trim()}: `.startsWith(prefix));
    const heading = `: ${line.replace(/ \(one or more\)$/, "")}`;
    if (optionIndex >= 0 && !descriptions[index]?.[optionIndex])
      descriptions[index]?.splice(optionIndex, 1, line.trim().slice(prefixes[optionIndex]?.length));
    else if (index + 1 < questions.length && heading.endsWith(`: ${questions[index + 1]?.text}`)) index++;
    else otherLines.push(line);
  }
  return { descriptions, otherText: otherLines.join("\n") };
}

function splitAt(text: string, separator: string, index = text.indexOf(separator)): [string, string] {
  return index < 0 ? [text, ""] : [text.slice(0, index), text.slice(index + separator.length)];
}

const splitAtLast = (text: string, separator: string) =>
  splitAt(text, separator, text.lastIndexOf(separator));

/** `message` is Oko's, `answer` is the agent's markdown, and `verbatimText` is a screen or a message's text. */
export type ItemParts = {
  message?: string;
  answer?: string;
  verbatimText?: string;
  paths?: string[];
  advice?: string;
};

type DescribedItem = Pick<InboxItem, "kind" | "detail" | "session" | "evidence" | "work" | "sign">;

export function splitDetail({ kind, detail, session, evidence, work, sign }: DescribedItem): ItemParts {
  if (kind === "sign") {
    const [description, advice] = splitAtLast(detail, "\n\n");
    const [message, answer] = splitAt(description.replace(`${sign}: `, ""), "\n\nIt said: ");
    return { message, answer, advice };
  }
  if (work) {
    const [message, answer] = splitAt(
      detail.replace(/\n\n`oko (--host \S+ )?diff .*` shows its changes\.$/, ""),
      "\n\n",
    );
    return { message, answer };
  }
  if (kind === "finished" && session) {
    const [answer, paths] = evidence ? splitAtLast(detail, `\n\n${evidence}`) : [detail, ""];
    return { answer, paths: paths.split("\n").filter(Boolean) };
  }
  const [message, verbatimText] = splitAt(detail, kind === "undelivered" ? "\n\n" : "\n\nLast screen:\n");
  return { message, verbatimText };
}

/** Parses an `undelivered` item's command. Null if the service offers no retry, since the text may have arrived. */
export function parseRetryCommand(command: string) {
  const groups = command.match(RETRY_COMMAND)?.groups;
  if (!groups) return null;
  return {
    params: { defect: groups.defect ?? null, textOf: groups.textOf ?? null },
    needsRestart: groups.restart !== undefined,
    needsResume: groups.verb === "resume",
  };
}
