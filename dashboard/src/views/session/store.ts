// One thread's entries, by index. Only those near the displayed range are loaded.

import { batch, signal } from "@preact/signals";
import type { GetPageRequest, GetPageResponse, PageEntry, ReadError, SubAgent } from "../../feed/api.ts";
import { coalesceCalls } from "../../lib/coalesce.ts";
import { buildRows, MAX_RESULT_DISTANCE, type Row } from "./rows.ts";

const PAGE_SIZE = 50;
const MIN_PAGE_SIZE = 2; // a page of one entry is not truncated
const PREFETCH_COUNT = 2 * MAX_RESULT_DISTANCE;
const RETAINED_COUNT = 300; // on each side of the displayed range
const REFRESH_DELAY_MS = 50;
const OUTLINE_DELAY_MS = 1000;

type PageParams = Partial<GetPageRequest>;

/** Resolves to null while the service is not reachable. */
export type FetchPage = (params: PageParams) => Promise<GetPageResponse | null>;

/** The entry to scroll to. With `terms`, it is unfolded and they are marked. */
export type Target = { index: number; terms: readonly string[] };

export type Lookup = { around: string | null; checksum: number | null; terms: readonly string[] };

export class ThreadStore {
  /** Null until the service has counted the entries. */
  readonly total = signal<number | null>(null);
  readonly rows = signal<ReadonlyMap<number, Row>>(new Map());
  /** The last entries of a long session, while they have no indexes. */
  readonly previewRows = signal<Row[]>([]);
  readonly target = signal<Target | null>(null);
  readonly subAgents = signal<SubAgent[]>([]);
  readonly title = signal<string | null>(null);
  readonly readErrors = signal<ReadError[]>([]);
  readonly error = signal<string | null>(null);
  /** Grows when the entries change. */
  readonly changeCount = signal(0);
  /** What the reader has unfolded or expanded. It outlives a row, which unmounts when it is off screen. */
  readonly toggles = new Map<string, boolean>();

  readonly #fetchPage: FetchPage;
  readonly #entries = new Map<number, PageEntry>();
  readonly #currentIndexes = new Set<number>(); // after a rewrite, the others show until they are replaced
  #lookup: Lookup | null;
  #range: [first: number, last: number] | null = null;
  #rewriteCount = 0;

  constructor(fetchPage: FetchPage, lookup: Lookup | null = null) {
    this.#fetchPage = fetchPage;
    this.#lookup = lookup;
  }

  /** Opens the thread, or loads what was appended since. */
  readonly refresh = coalesceCalls(REFRESH_DELAY_MS, async () => {
    const total = this.total.peek();
    if (this.#lookup) await this.#loadTarget(this.#lookup);
    else if (total === null) await this.#loadEnd();
    else await this.#loadPage({ start: Math.max(total - 1, 0), count: PAGE_SIZE });
    this.#loadMissingEntries();
    this.#loadOutline();
  });

  /** For a reconnection: a restarted service has not counted the earlier rewrites. */
  reload() {
    this.#currentIndexes.clear();
    this.refresh();
  }

  setRange(first: number, last: number) {
    this.#range = [first, last];
    if (this.#findMissingPage()) this.#loadMissingEntries();
  }

  /** Replaces a truncated entry with all of it. */
  async loadWholeEntry(index: number) {
    if (this.#entries.get(index)?.cut) await this.#loadPage({ start: index, count: 1 });
  }

  async selectEntry(index: number) {
    this.#range = [index, index];
    await this.#loadPage({ start: Math.max(index - PAGE_SIZE, 0), count: 2 * PAGE_SIZE });
    this.target.value = { index, terms: [] };
  }

  async #loadEnd() {
    const page = await this.#loadPage({ quick: true, count: PAGE_SIZE });
    if (page?.start !== null) return;
    this.previewRows.value = [...buildRows(new Map(page.entries.entries())).values()];
    await this.#loadPage({ count: PAGE_SIZE });
  }

  async #loadTarget({ terms, ...params }: Lookup) {
    const page = await this.#requestPage({ ...params, count: 2 * PAGE_SIZE });
    if (!page) return;
    this.#lookup = null;
    const { found: index } = page;
    const isCut = terms.length > 0 && index !== null && page.entries[index - (page.start ?? 0)]?.cut;
    const wholeEntryPage = isCut && (await this.#requestPage({ start: index, count: 1 }));
    batch(() => {
      this.#applyPage(page);
      if (wholeEntryPage) this.#applyPage(wholeEntryPage, true);
      if (index !== null) this.target.value = { index, terms };
    });
  }

  readonly #loadMissingEntries = coalesceCalls(0, async () => {
    for (let params = this.#findMissingPage(); params; params = this.#findMissingPage())
      if (!(await this.#loadPage(params))?.entries.length) return;
  });

  readonly #loadOutline = coalesceCalls(OUTLINE_DELAY_MS, async () => {
    const start = this.total.peek();
    const page = start !== null && (await this.#requestPage({ start, count: MIN_PAGE_SIZE, outline: true }));
    if (!page) return;
    this.title.value = page.title;
    // An older Oko on a host lists only the ids.
    const subAgents = page.subAgents.length
      ? page.subAgents
      : page.agents.map((id) => ({ id, task: "", call: null }));
    if (JSON.stringify(subAgents) !== JSON.stringify(this.subAgents.peek())) this.subAgents.value = subAgents;
  });

  /** The displayed entries come first. */
  #findMissingPage() {
    if (!this.#range) return null;
    const [first, last] = this.#range;
    const stop = Math.min(last + PREFETCH_COUNT + 1, this.total.peek() ?? 0);
    for (let index = first; index < stop; index++)
      if (!this.#currentIndexes.has(index)) return { start: index, count: PAGE_SIZE };
    for (let index = Math.min(first, stop) - 1; index >= Math.max(first - PREFETCH_COUNT, 0); index--)
      if (!this.#currentIndexes.has(index))
        return { start: Math.max(index + 1 - PAGE_SIZE, 0), count: PAGE_SIZE };
    return null;
  }

  async #requestPage(params: PageParams) {
    try {
      const page = await this.#fetchPage(params);
      if (page) this.error.value = null;
      return page;
    } catch (error) {
      this.error.value = (error as Error).message;
      return null;
    }
  }

  async #loadPage(params: PageParams) {
    const totalAtRequest = this.total.peek() ?? 0;
    const page = await this.#requestPage(params);
    if (page) batch(() => this.#applyPage(page, params.count === 1, totalAtRequest));
    return page;
  }

  /** Replies may arrive out of order, so only a total below `totalAtRequest` shows that the thread shrank. */
  #applyPage(page: GetPageResponse, replacesEntries = false, totalAtRequest = 0) {
    const { start, entries, rewrites, unread } = page;
    if (start === null || page.total === null) return;
    // The service counts from 0 again when it evicts a seek index, so the entries are compared too.
    const isRewritten =
      rewrites !== this.#rewriteCount ||
      page.total < totalAtRequest ||
      entries.some((entry, offset) => this.#conflictsWithEntry(start + offset, entry));
    const total = isRewritten ? page.total : Math.max(page.total, this.total.peek() ?? 0);
    if (isRewritten) {
      this.#rewriteCount = rewrites;
      this.#currentIndexes.clear();
      this.target.value = null;
    }
    if (this.total.peek() !== null && (isRewritten || total !== this.total.peek())) this.changeCount.value++;
    this.#evictEntries(total);
    for (const [offset, entry] of entries.entries()) {
      if (replacesEntries || !this.#currentIndexes.has(start + offset))
        this.#entries.set(start + offset, entry);
      this.#currentIndexes.add(start + offset);
    }
    this.total.value = total;
    this.rows.value = buildRows(this.#entries, this.rows.peek());
    if (unread.length || this.readErrors.peek().length) this.readErrors.value = unread;
  }

  #conflictsWithEntry(index: number, { at, kind, call }: PageEntry) {
    const entry = this.#currentIndexes.has(index) && this.#entries.get(index);
    return !!entry && (entry.at !== at || entry.kind !== kind || entry.call !== call);
  }

  #evictEntries(total: number) {
    const [first, last] = this.#range ?? [0, total];
    for (const index of this.#entries.keys()) {
      if (index < total && index >= first - RETAINED_COUNT && index <= last + RETAINED_COUNT) continue;
      this.#entries.delete(index);
      this.#currentIndexes.delete(index);
    }
  }
}
