// Reports a person's input to the service, which then defers its push notifications.

import { isReadOnly } from "../auth/credentials.ts";
import { isConnected, queryMethod } from "../feed/connection.ts";

const REPORT_INTERVAL_MS = 5000;

let reportedAt = -Infinity;

function reportPresence(event: Event) {
  if (!event.isTrusted || isReadOnly.value || !isConnected()) return;
  if (event.timeStamp < reportedAt + REPORT_INTERVAL_MS) return;
  reportedAt = event.timeStamp;
  queryMethod("notify.presence", {}).catch(() => {});
}

export function listenForPresence() {
  for (const type of ["keydown", "pointerdown", "wheel"]) {
    addEventListener(type, reportPresence, { capture: true, passive: true });
  }
}
