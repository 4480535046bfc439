import assert from "node:assert/strict";
import { test } from "node:test";
import { type AgentNames, replaceAgentIds } from "./agent-ids.ts";

const LIVE_ID = "0b7e6c1a-52f1-4d0e-9c55-3f2a41d8e790";
const ENDED_ID = "ses_7f3a9c2b41d8e790";
const NAMES: Record<string, AgentNames> = {
  [LIVE_ID]: { label: "lead", address: "lead" },
  [ENDED_ID]: { label: "parser", address: null },
  [`${LIVE_ID}@box`]: { label: "lead@box", address: "lead@box" },
};
const replaceIds = (message: string) => replaceAgentIds(message, (id) => NAMES[id] ?? null);

test("an id becomes a name, and in a command only a name that resolves", () => {
  assert.equal(
    replaceIds(`session ${LIVE_ID} supervises ${ENDED_ID}, ${LIVE_ID}@box. \`oko x ${LIVE_ID} ${ENDED_ID}\``),
    `session lead supervises parser, lead@box. \`oko x lead ${ENDED_ID}\``,
  );
  assert.equal(replaceIds(`session lead (${LIVE_ID}) has no role`), "session lead has no role");
});

test("an id stays in a path, if it is unknown, and where the name would say nothing", () => {
  for (const message of [
    `/sessions/${LIVE_ID} and ${LIVE_ID}.jsonl cannot be read`,
    `session ${LIVE_ID}0 has no role`,
    `lead already runs session ${LIVE_ID}`,
  ])
    assert.equal(replaceIds(message), message);
});
