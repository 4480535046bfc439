import assert from "node:assert/strict";
import { test } from "node:test";
import { effect } from "@preact/signals";
import type { GetPageResponse, PageEntry } from "../../feed/api.ts";
import { buildRows, MAX_RESULT_DISTANCE } from "./rows.ts";
import { type Lookup, ThreadStore } from "./store.ts";

const buildEntry = (text: string, fields: object = {}) =>
  ({ at: text, kind: "user", text, calls: [], call: null, cut: false, ...fields }) as unknown as PageEntry;

const buildEntries = (prefix: string, count: number) =>
  Array.from({ length: count }, (_, index) => buildEntry(`${prefix}${index}`));

function createStore(entries: PageEntry[], lookup: Lookup | null = null) {
  const service = { entries, rewrites: 0 };
  const store = new ThreadStore(async ({ count = 0, checksum: found = null, ...params }) => {
    const total = service.entries.length;
    const start = Math.min(params.start ?? found ?? Math.max(total - count, 0), total);
    const pageEntries = service.entries
      .slice(start, start + count)
      .map((entry) => (count === 1 ? { ...entry, cut: false } : entry));
    const fields = { start, total, found, rewrites: service.rewrites, unread: [], agents: [], subAgents: [] };
    return { ...fields, session: "s", title: null, entries: pageEntries } satisfies GetPageResponse;
  }, lookup);
  store.refresh();
  return { service, store };
}

function waitUntil(isSatisfied: () => unknown) {
  const { promise, resolve } = Promise.withResolvers<void>();
  return promise.finally(effect(() => void (isSatisfied() && resolve())));
}

const getText = (store: ThreadStore, index: number) => store.rows.value.get(index)?.entry.text;

test("only the entries near the displayed range stay loaded", async () => {
  const { store } = createStore(buildEntries("a", 50_000));
  await waitUntil(() => getText(store, 49_999));

  store.setRange(20_000, 20_020);
  await waitUntil(() => getText(store, 19_950) && getText(store, 20_070));

  assert.equal(getText(store, 20_000), "a20000");
  assert.equal(getText(store, 49_999), undefined);
  assert.ok(store.rows.value.size < 500);
});

test("a rewrite replaces the entries, whether or not the service has counted it", async () => {
  const { service, store } = createStore(buildEntries("a", 200));
  store.setRange(0, 20);
  await waitUntil(() => getText(store, 0));

  for (const [prefix, count, rewrites] of [
    ["b", 300, 1],
    ["c", 300, 1],
    ["d", 3, 1],
  ] as const) {
    Object.assign(service, { entries: buildEntries(prefix, count), rewrites });
    if (prefix === "c") store.reload();
    else store.refresh();
    await waitUntil(() => getText(store, 0) === `${prefix}0`);
    assert.equal(store.total.value, count);
  }
  assert.equal(store.rows.value.size, 3);
});

test("a search's match is whole before it becomes the target", async () => {
  const entries = buildEntries("a", 200).with(70, buildEntry("match", { cut: true }));
  const { store } = createStore(entries, { around: null, checksum: 70, terms: ["match"] });

  await waitUntil(() => store.target.value);

  assert.deepEqual(store.target.value, { index: 70, terms: ["match"] });
  assert.equal(store.rows.value.get(70)?.entry.cut, false);
});

test("a result joins the latest call with its id, unless that is distant", () => {
  const [call, result] = [buildEntry("", { calls: [{ id: "c" }] }), buildEntry("", { call: "c" })];
  const entries = new Map([call, result, call, result, result, call].entries());
  entries.set(6 + MAX_RESULT_DISTANCE, result);

  const rows = buildRows(entries);

  assert.deepEqual(
    [...rows.values()].map((row) => row.callIndex),
    [null, 0, null, 2, null, null, null],
  );
  assert.equal(buildRows(entries, rows).get(0), rows.get(0));
});
