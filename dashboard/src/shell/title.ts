// The tab's title. It does not wait for a render, which a hidden tab may not get.

import { effect } from "@preact/signals";
import { viewTitle } from "../components/layout.tsx";
import { connectionStatus } from "../feed/connection.ts";
import { pendingItemCount } from "../feed/store.ts";

export function syncDocumentTitle() {
  effect(() => {
    const isStale = !["live", "connecting", "refused"].includes(connectionStatus.value);
    const itemCount = connectionStatus.value === "refused" ? 0 : pendingItemCount.value;
    const prefix = isStale ? "(stale) " : itemCount ? `(${itemCount}) ` : "";
    document.title = `${prefix}${viewTitle.value ? `${viewTitle.value} · ` : ""}Oko`;
  });
}
