// Starts the page.

import "./styles/base.css";
import "./styles/widgets.css";
import { effect } from "@preact/signals";
import { render } from "preact";
import { ticketRefusal } from "./auth/credentials.ts";
import { showToast } from "./components/toasts.tsx";
import { connect, snapshotCount } from "./feed/connection.ts";
import { preloadComponents } from "./lib/lazy.tsx";
import { App } from "./shell/app.tsx";
import { listenForInboxItems } from "./shell/notifications.tsx";
import { listenForPresence } from "./shell/presence.ts";
import { listenForShortcuts } from "./shell/shortcuts.tsx";
import { syncDocumentTitle } from "./shell/title.ts";

const PRELOAD_DELAY_MS = 500; // past the first paint

connect();
render(<App />, document.getElementById("app") as HTMLElement);
syncDocumentTitle();
listenForShortcuts();
listenForPresence();
listenForInboxItems();
effect(() => {
  if (snapshotCount.value === 1) setTimeout(preloadComponents, PRELOAD_DELAY_MS);
});
effect(() => {
  if (snapshotCount.value === 1 && ticketRefusal.value) {
    showToast(`This browser keeps its earlier sign-in: ${ticketRefusal.value}.`, "bad");
    ticketRefusal.value = null;
  }
});
