// Keyboard shortcuts that work in every view.

import { Button } from "../components/buttons.tsx";
import { openDialog } from "../components/dialogs.tsx";
import { buildHref } from "../lib/routes.ts";
import { NAV_ITEMS } from "./pages.ts";
import { route } from "./router.ts";

const SHORTCUTS: Array<[keys: string[], description: string]> = [
  ...NAV_ITEMS.map(({ key, label }): [string[], string] => [["g", key], label]),
  [["/"], "Search"],
  [["j"], "Next row"],
  [["k"], "Previous row"],
  [["a"], "Allow or answer the focused item"],
  [["d"], "Deny it"],
  [["Shift", "d"], "Deny it with a reason"],
  [["1–9"], "Choose an option"],
  [["r"], "Reply"],
  [["o"], "Open it"],
  [["e"], "Mark it as read"],
  [["u"], "Mark it as unread"],
  [["z"], "Snooze it"],
  [["m"], "Write a message"],
  [["Ctrl", "Enter"], "Send it"],
  [["Ctrl", "\\"], "Leave a terminal"],
  [["?"], "These shortcuts"],
];

export function showShortcuts() {
  openDialog("Keyboard shortcuts", (close) => (
    <>
      <dl class="keys">
        {SHORTCUTS.map(([keys, description]) => (
          <div key={keys.join()}>
            <dt>{description}</dt>
            <dd>
              {keys.map((key) => (
                <kbd key={key}>{key}</kbd>
              ))}
            </dd>
          </div>
        ))}
      </dl>
      <div class="actions end">
        <Button onClick={close}>Close</Button>
      </div>
    </>
  ));
}

export function listenForShortcuts() {
  let hasGoPrefix = false;
  // In the capture phase, so that the key after `g` never reaches a view's own shortcut.
  addEventListener("keydown", handleKey, { capture: true });

  function handleKey(event: KeyboardEvent) {
    const target = event.target as HTMLElement;
    if (event.ctrlKey || event.metaKey || event.altKey || event.key === "Shift") return;
    if (target.closest("input, textarea, select, dialog, [popover], .xterm")) {
      if (event.key === "Escape" && target.matches("main :is(input, textarea):not(.xterm *)")) target.blur();
      return;
    }
    const navItem = hasGoPrefix && NAV_ITEMS.find((item) => item.key === event.key);
    hasGoPrefix = event.key === "g";
    if (navItem) location.hash = buildHref([navItem.page]);
    else if (event.key === "/") focusSearch();
    else if (event.key === "?") showShortcuts();
    else if (event.key === "j" || event.key === "k") moveRowFocus(event.key === "j" ? 1 : -1);
    else if (event.key === "m") document.querySelector<HTMLElement>("main .composer textarea")?.focus();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
}

function focusSearch() {
  if (route.value.page === "search") document.querySelector<HTMLElement>('main [type="search"]')?.focus();
  else location.hash = buildHref(["search"]);
}

/** A view marks one focusable element of each row with the class `row-target`. */
function moveRowFocus(offset: number) {
  const rows = [...document.querySelectorAll<HTMLElement>("main .row-target")];
  const index = rows.findIndex((row) => row.contains(document.activeElement));
  rows[index < 0 ? 0 : index + offset]?.focus();
}
