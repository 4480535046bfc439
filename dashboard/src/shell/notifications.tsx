// A browser notification for each new inbox item, while the page is open.

import { signal } from "@preact/signals";
import { Bell } from "lucide-preact";
import { showToast } from "../components/toasts.tsx";
import type { InboxItem } from "../feed/api.ts";
import { addFrameListener } from "../feed/connection.ts";
import { inboxItems } from "../feed/store.ts";
import { revealControls } from "../lib/controls.ts";
import { buildHref } from "../lib/routes.ts";
import { getHeadline } from "../views/inbox/item-card.tsx";
import { sortItems } from "../views/inbox/kinds.ts";

const BATCH_DELAY_MS = 500; // an item that leaves or is read within it gets none
const MAX_NOTIFICATIONS_PER_BATCH = 5;

const readSetting = () => globalThis.Notification?.permission === "granted" && !localStorage.getItem("muted");

const isEnabled = signal(readSetting());
const seenKinds = new Map<string, InboxItem["kind"]>(); // by item id
const newIds = new Set<string>();
const openNotifications = new Map<string, Notification>();

export function NotificationToggle() {
  return (
    <button
      type="button"
      class="icon-button"
      aria-label="Notifications"
      title="Notifications"
      aria-pressed={isEnabled.value}
      onClick={toggleNotifications}
    >
      <Bell />
    </button>
  );
}

async function toggleNotifications() {
  if (isEnabled.value) {
    localStorage.setItem("muted", "yes");
  } else {
    localStorage.removeItem("muted");
    await globalThis.Notification?.requestPermission();
    if (readSetting()) showToast("You will be notified of each new inbox item while this page is open.");
    else
      showToast("The browser does not allow this page to notify. Its site settings can change that.", "bad");
  }
  isEnabled.value = readSetting();
}

/** The items of the first snapshot are not new. */
export function listenForInboxItems() {
  let hasSnapshot = false;
  addFrameListener("snapshot", ({ inbox }) => {
    for (const item of inbox) hasSnapshot ? queueIfNew(item) : seenKinds.set(item.id, item.kind);
    hasSnapshot = true;
    closeOutdatedNotifications();
  });
  addFrameListener("inbox", (frame) => {
    if (!("gone" in frame)) queueIfNew(frame);
    else if (seenKinds.get(frame.id) === "sign") seenKinds.delete(frame.id); // it is new when a snooze ends
    closeOutdatedNotifications();
  });
  addEventListener("storage", () => {
    isEnabled.value = readSetting();
  });
}

function queueIfNew({ id, kind }: InboxItem) {
  if (seenKinds.has(id)) return;
  seenKinds.set(id, kind);
  if (!newIds.size) setTimeout(notifyNewItems, BATCH_DELAY_MS);
  newIds.add(id);
}

function findUnreadItem(id: string) {
  const item = inboxItems.peek().get(id);
  return item?.read ? undefined : item;
}

function closeOutdatedNotifications() {
  for (const [id, notification] of openNotifications) {
    if (findUnreadItem(id)) continue;
    notification.close();
    openNotifications.delete(id);
  }
}

function notifyNewItems() {
  const items = sortItems([...newIds].flatMap((id) => findUnreadItem(id) ?? []));
  newIds.clear();
  if (!readSetting()) return;
  const otherItems = items.splice(MAX_NOTIFICATIONS_PER_BATCH);
  for (const item of items)
    showNotification(item, getHeadline(item), revealControls(item.summary), ["inbox", item.id]);
  if (otherItems[0]) showNotification(otherItems[0], `${otherItems.length} more in the inbox`, "", ["inbox"]);
}

/** The tag keeps a second tab from showing the same notification again. */
function showNotification({ id }: InboxItem, title: string, body: string, path: string[]) {
  try {
    const notification = new Notification(title, { body, tag: id });
    notification.onclick = () => {
      focus();
      location.hash = buildHref(path);
    };
    openNotifications.set(id, notification);
  } catch {
    // A phone's browser grants the permission, and shows only a service worker's notifications.
    localStorage.setItem("muted", "yes");
    isEnabled.value = false;
    showToast("This browser cannot show a page's notifications. `notifyUrls` sends a push instead.", "bad");
  }
}
