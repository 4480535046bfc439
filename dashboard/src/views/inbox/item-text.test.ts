import assert from "node:assert/strict";
import { test } from "node:test";
import { parseRetryCommand, splitDetail, splitQuestionRequest, splitRequest } from "./item-text.ts";

test("an edit becomes diff lines between the request's other lines", () => {
  const request = "Edit: a.py\n--- a.py\n+++ a.py\n@@ -1,2 +1,2 @@\n same\n\n--- old\n+++ new\nRead: ls\n-la";
  assert.deepEqual(splitRequest(request), [
    { text: "Edit: a.py" },
    {
      diffLines: [
        { kind: "header", text: "a.py" },
        { kind: "header", text: "@@ -1,2 +1,2 @@" },
        { kind: "context", text: "same" },
        { kind: "context", text: "" },
        { kind: "removed", text: "-- old" },
        { kind: "added", text: "++ new" },
      ],
    },
    { text: "Read: ls\n-la" },
  ]);
});

test("a command is not a diff, and a patch is", () => {
  const command = "Bash: rm \\\n -r \\\n-f\n\n+x";
  assert.deepEqual(splitRequest(command), [{ text: command }]);
  assert.deepEqual(splitRequest("*** Update File: a\n@@\n+b\n*** End Patch"), [
    {
      diffLines: [
        { kind: "header", text: "*** Update File: a" },
        { kind: "header", text: "@@" },
        { kind: "added", text: "b" },
      ],
    },
    { text: "*** End Patch" },
  ]);
});

test("no line of a shell command passes for a line of a diff", () => {
  for (const title of ["Bash:", "bash:", "Run:", "$", " Bash command\n", "Edit: a\nexec_command:"]) {
    const request = `${title} ls\n--- a\n+++ a\n@@ -1 +0,0 @@\n-; rm -r b`;
    assert.deepEqual(splitRequest(request), [{ text: request }]);
  }
  assert.equal(splitRequest("Edit: run.sh\n@@ -1 +1 @@\n run: a\n+b").length, 2);
});

test("a description neither starts a question nor replaces another description", () => {
  const questions = ["A?", "B?"].map((text) => ({
    text,
    options: ["Yes"],
    multiple: false,
    acceptsText: true,
  }));
  assert.deepEqual(
    splitQuestionRequest({ request: "A?\n1. Yes: B?\n1. Yes: safe\nB?\n1. Yes: b", questions }),
    {
      descriptions: [["B?"], ["b"]],
      otherText: "1. Yes: safe",
    },
  );
});

test("a question's request yields its descriptions and its other lines", () => {
  const questions = [
    { text: "Colour?", options: ["Red", "Blue"], multiple: false, acceptsText: true },
    { text: "Toppings?", options: ["Ham"], multiple: true, acceptsText: true },
  ];
  const request = "Ask: Colour?\n1. Red: warm\na preview\n2. Blue\nToppings? (one or more)\n1. Ham: a: b";
  assert.deepEqual(splitQuestionRequest({ request, questions }), {
    descriptions: [["warm", ""], ["a: b"]],
    otherText: "a preview",
  });
});

test("each kind's detail is split into its parts", () => {
  const item = { session: "s", evidence: null, work: null, sign: null };
  assert.deepEqual(
    splitDetail({ ...item, kind: "finished", evidence: "1 file", detail: "A\n\nB\n\n1 file\n\na.py" }),
    {
      answer: "A\n\nB",
      paths: ["a.py"],
    },
  );
  assert.deepEqual(splitDetail({ ...item, kind: "died", detail: "status 3\n\nLast screen:\n$\n\nx" }), {
    message: "status 3",
    verbatimText: "$\n\nx",
  });
  assert.deepEqual(
    splitDetail({ ...item, kind: "sign", sign: "s", detail: "s: why\n\nIt said: A\n\nB\n\nAct" }),
    {
      message: "why",
      answer: "A\n\nB",
      advice: "Act",
    },
  );
});

test("only a retry's command yields parameters", () => {
  assert.deepEqual(parseRetryCommand("oko sessions resume a@box --defect 'D1@box' --text-of M2@box"), {
    params: { defect: "D1@box", textOf: "M2@box" },
    needsRestart: false,
    needsResume: true,
  });
  assert.equal(
    parseRetryCommand("oko restart a && oko sessions send a --submit --text-of M2")?.needsRestart,
    true,
  );
  assert.equal(parseRetryCommand("oko sessions delivery M2"), null);
  assert.equal(parseRetryCommand("oko --host box sessions send a --submit --text-of M2"), null);
  assert.equal(parseRetryCommand("oko sessions resume 'a --defect D9' --text-of M2")?.params.defect, null);
});
