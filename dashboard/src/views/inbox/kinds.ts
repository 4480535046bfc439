// The kinds of inbox items, most urgent first.

import type { InboxItem, InboxKind } from "../../feed/api.ts";

export const KINDS = {
  permission: { phrase: "asks for permission", tone: "warn" },
  question: { phrase: "has a question", tone: "warn" },
  plan: { phrase: "has a plan to review", tone: "warn" },
  startup: { phrase: "waits at a start-up dialog", tone: "warn" },
  died: { phrase: "died", tone: "bad" },
  undelivered: { phrase: "did not get a message", tone: "bad" },
  sign: { phrase: "needs attention", tone: "info" },
  finished: { phrase: "finished", tone: "good" },
} satisfies Record<InboxKind, object>;

const KIND_ORDER = Object.keys(KINDS);

const getSortKey = (item: InboxItem) => `${KIND_ORDER.indexOf(item.kind)} ${item.at} ${item.id}`;

/** The order of `inbox.list`, which the feed's frames do not carry. */
export const sortItems = (items: Iterable<InboxItem>) =>
  [...items].sort((left, right) => (getSortKey(left) < getSortKey(right) ? -1 : 1));
