import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { parseDiffFiles } from "./patch.ts";

/** Returns git's patch from `oldFiles` to `newFiles`, after which `applyChanges` may change the directory. */
function createPatch(
  oldFiles: Record<string, string>,
  newFiles: Record<string, string>,
  applyChanges = (_directory: string) => {},
) {
  using directory = fs.mkdtempDisposableSync(join(tmpdir(), "oko-patch-"));
  const env = { PATH: process.env.PATH, HOME: directory.path, GIT_CONFIG_NOSYSTEM: "1" };
  const runGit = (...args: string[]) =>
    execFileSync("git", args, { cwd: directory.path, env, encoding: "utf8" });
  const writeFiles = (files: Record<string, string>) => {
    for (const [name, content] of Object.entries(files))
      fs.writeFileSync(join(directory.path, name), content);
  };
  runGit("init", "-q", "-b", "main");
  writeFiles(oldFiles);
  runGit("add", "-A");
  const tree = runGit("write-tree").trim();
  writeFiles(newFiles);
  applyChanges(directory.path);
  runGit("add", "-A");
  return runGit("diff", "-M", tree);
}

const parseFiles = (patch: string) => parseDiffFiles({ patch, truncated: false, files: [] });

test("lines have their numbers, also those that look like a patch's headers", () => {
  const patch = createPatch({ a: "one\n-- two\nend" }, { a: "one\n++ two\nx\rdiff --git a/b b/b\n\nend\n" });

  const [file, ...others] = parseFiles(patch);

  assert.deepEqual(others, []);
  assert.equal(file?.lineCount, file?.lines.length);
  assert.deepEqual(file?.lines, [
    { kind: "header", text: "@@ -1,3 +1,5 @@" },
    { kind: "context", text: "one", oldNumber: 1, newNumber: 1 },
    { kind: "removed", text: "-- two", oldNumber: 2 },
    { kind: "removed", text: "end", oldNumber: 3 },
    { kind: "header", text: "No newline at end of file" },
    { kind: "added", text: "++ two", newNumber: 2 },
    { kind: "added", text: "x\rdiff --git a/b b/b", newNumber: 3 },
    { kind: "added", text: "", newNumber: 4 },
    { kind: "added", text: "end", newNumber: 5 },
  ]);
  assert.deepEqual([file?.addedCount, file?.removedCount], [4, 2]);
});

test("any name survives", () => {
  const names = ["two words", "trailing ", " leading", 'a"b', "a\\b", "a\nb", "a\tb", "żółw", "<b>", "a b"];

  const files = parseFiles(createPatch({}, Object.fromEntries(names.map((name) => [name, `${name}\n`]))));

  assert.deepEqual(files.map((file) => file.path).sort(), names.sort());
});

test("a change that has no lines has a note", () => {
  const oldFiles = { moved: "same\n", script: "run\n", image: "\0a", link: "text\n", gone: "old\n" };
  const patch = createPatch(oldFiles, { image: "\0b", empty: "" }, (directory) => {
    fs.renameSync(join(directory, "moved"), join(directory, "new name"));
    fs.chmodSync(join(directory, "script"), 0o755);
    fs.rmSync(join(directory, "gone"));
    fs.rmSync(join(directory, "link"));
    fs.symlinkSync("script", join(directory, "link"));
  });

  assert.deepEqual(Object.fromEntries(parseFiles(patch).map(({ path, notes }) => [path, notes])), {
    empty: ["new"],
    gone: ["deleted"],
    image: ["binary"],
    link: ["type changed", "symbolic link"],
    "new name": ["renamed from moved"],
    script: ["mode 100644 → 100755"],
  });
});

test("a patch that is cut anywhere lists every file, and shows only whole ones", () => {
  const patch = createPatch({}, { a: "1\n2\n", b: "3\n4\n" });
  const files = ["a", "b"].map((path) => ({ path, added: 2, removed: 0 }));
  for (let length = 0; length < patch.length; length++) {
    const parsedFiles = parseDiffFiles({ patch: patch.slice(0, length), truncated: true, files });
    assert.deepEqual(
      parsedFiles.map((file) => [file.path, file.addedCount]),
      [
        ["a", 2],
        ["b", 2],
      ],
    );
    for (const { lines, notes } of parsedFiles) assert.equal(lines.length, notes[0] === "new" ? 3 : 0);
  }
});
