// The current route.

import { signal } from "@preact/signals";
import { parseRoute } from "../lib/routes.ts";

export const route = signal(parseRoute(location.hash));

/** Changes the route with no history entry, as for a filter or a tab. */
export function replaceRoute(href: string) {
  history.replaceState(null, "", href);
  route.value = parseRoute(location.hash);
}

addEventListener("hashchange", () => {
  route.value = parseRoute(location.hash);
});
