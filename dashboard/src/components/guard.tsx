// Keeps a click or a key that was meant for one row from reaching the row that took its position.

import "./guard.css";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { showToast } from "./toasts.tsx";

const GUARD_DELAY_MS = 500; // longer than a reaction time
const TYPING_PAUSE_MS = 1000;
const MOVED_MESSAGE = "Nothing was done: the list had just changed.";
const TEXT_FIELD_SELECTOR = "textarea, input, select";

type Guard = { top: number | null; restartDelay: () => void };

const guards = new Map<Element, Guard>();
const resizeObserver = new ResizeObserver(() => measurePositions(true));
let isMeasurementQueued = false;
let keysIgnoredUntil = 0;
let wasLastKeySubmit = false;

function measurePositions(isLayoutChange: boolean) {
  for (const [element, guard] of guards) {
    const { top } = element.getBoundingClientRect();
    if (isLayoutChange && guard.top !== null && Math.abs(top - guard.top) > 1) guard.restartDelay();
    guard.top = top;
  }
}

function queueMeasurement() {
  if (isMeasurementQueued) return;
  isMeasurementQueued = true;
  queueMicrotask(() => {
    isMeasurementQueued = false;
    measurePositions(true);
  });
}

addEventListener("scroll", () => measurePositions(false), { capture: true, passive: true });
addEventListener("keydown", ignoreStrayTyping, { capture: true });

/** After a text field has vanished, the rest of the sentence must not run shortcuts. */
function ignoreStrayTyping(event: KeyboardEvent) {
  const isInInput = event.target instanceof HTMLInputElement;
  wasLastKeySubmit = event.key === "Enter" && (event.ctrlKey || event.metaKey || isInInput);
  if (event.timeStamp >= keysIgnoredUntil || (event.target as Element).matches(TEXT_FIELD_SELECTOR)) return;
  keysIgnoredUntil = event.timeStamp + TYPING_PAUSE_MS;
  event.stopImmediatePropagation();
}

/** For a `container` whose text fields are about to be removed. */
export function ignoreKeysIfTypingIn(container: Element | null) {
  const isTyping =
    container?.contains(document.activeElement) && document.activeElement?.matches(TEXT_FIELD_SELECTOR);
  if (isTyping && !wasLastKeySubmit) keysIgnoredUntil = performance.now() + TYPING_PAUSE_MS;
}

type GuardProps = { signature?: string; children: ComponentChildren };

/** Ignores clicks for `GUARD_DELAY_MS` after it appears or moves, or its `signature` changes. */
export function MoveGuard({ signature, children }: GuardProps) {
  const [isDelayed, setIsDelayed] = useState(true);
  const element = useRef<HTMLFieldSetElement>(null);
  useLayoutEffect(() => {
    const fieldset = element.current as HTMLElement;
    let timer: number | undefined;
    function restartDelay() {
      clearTimeout(timer);
      setIsDelayed(true);
      timer = window.setTimeout(() => setIsDelayed(false), GUARD_DELAY_MS);
    }
    restartDelay();
    guards.set(fieldset, { top: null, restartDelay });
    // A change in what precedes it resizes an ancestor, or else a sibling's guard.
    const observedElements = [fieldset, fieldset.closest("main > *") ?? fieldset];
    for (const observedElement of observedElements) resizeObserver.observe(observedElement);
    queueMeasurement();
    return () => {
      clearTimeout(timer);
      guards.delete(fieldset);
      resizeObserver.unobserve(fieldset);
      if (!guards.size) resizeObserver.disconnect();
      queueMeasurement();
    };
  }, [signature]);

  function filterClick(event: MouseEvent) {
    // A click by keyboard has no count, and follows the focus. An open menu does not move.
    if (!event.detail || !(isDelayed || event.detail > 1)) return;
    if (!(event.target as Element).closest("a, button:not([popover] *)")) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.detail === 1) showToast(MOVED_MESSAGE, "info");
  }

  return (
    <fieldset
      ref={element}
      class="move-guard"
      aria-disabled={isDelayed || undefined}
      onClickCapture={filterClick}
    >
      {children}
    </fieldset>
  );
}

/** A focusable list item. A key activates its descendant that declares that key in `aria-keyshortcuts`. */
export function GuardedCard({
  label,
  class: className,
  ...props
}: GuardProps & { label: string; class: string }) {
  const element = useRef<HTMLLIElement>(null);
  useLayoutEffect(() => {
    const card = element.current as HTMLElement;
    return () => focusAdjacentCard(card);
  }, []);
  return (
    <li
      ref={element}
      class={`card guarded-card row-target ${className}`}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: it is the target of its shortcuts
      tabIndex={0}
      aria-label={label}
      onKeyDown={(event) => runShortcut(event.currentTarget, event)}
    >
      <MoveGuard {...props} />
    </li>
  );
}

const restartCardDelay = (card: Element) => guards.get(card.firstElementChild as Element)?.restartDelay();

/** For a text field in `container` that is about to be removed from a card that stays. */
export function returnFocusToCard(container: Element | null) {
  if (!container?.contains(document.activeElement)) return;
  ignoreKeysIfTypingIn(container);
  container.closest<HTMLElement>(".guarded-card")?.focus({ preventScroll: true });
}

function focusAdjacentCard(leavingCard: HTMLElement) {
  if (!leavingCard.contains(document.activeElement)) return;
  ignoreKeysIfTypingIn(leavingCard);
  const neighbours = [leavingCard.nextElementSibling, leavingCard.previousElementSibling];
  queueMicrotask(() => {
    if (document.activeElement !== document.body) return;
    const successor = neighbours.find((card) => card?.isConnected) ?? document.querySelector("main");
    if (!(successor instanceof HTMLElement)) return;
    successor.focus({ preventScroll: true });
    restartCardDelay(successor);
  });
}

function runShortcut(card: HTMLElement, event: KeyboardEvent) {
  if (event.key === "Escape" && (event.target as Element).matches(TEXT_FIELD_SELECTOR)) card.focus();
  if (event.ctrlKey || event.metaKey || event.altKey || !/^[a-z\d]$/i.test(event.key)) return;
  if ((event.target as Element).closest(`${TEXT_FIELD_SELECTOR}, [popover]`)) return;
  const modifier = event.shiftKey && /\D/.test(event.key) ? "Shift+" : ""; // some layouts shift their digits
  const control = card.querySelector<HTMLElement>(
    `[aria-keyshortcuts="${modifier}${event.key.toUpperCase()}"]`,
  );
  if (!control) return;
  event.preventDefault();
  if (event.repeat) return;
  // Opening a text field is harmless, and the keys that follow it are text.
  const opensTextField = /^(R|Shift\+D)$/.test(control.ariaKeyShortcuts ?? "");
  if (!opensTextField && card.firstElementChild?.ariaDisabled) {
    restartCardDelay(card);
    showToast(MOVED_MESSAGE, "info");
  } else if (control.closest(".must-be-seen") && !isInViewport(control)) {
    control.scrollIntoView({ block: "center" });
    if (opensTextField) control.click();
    else showToast("Nothing was done: the end of the request was not on screen.", "info");
  } else {
    if (control.matches(TEXT_FIELD_SELECTOR)) control.focus();
    control.click();
  }
}

function isInViewport(element: Element) {
  const { top, bottom } = element.getBoundingClientRect();
  const viewport = element.closest("main")?.getBoundingClientRect();
  return viewport !== undefined && bottom > viewport.top && top < viewport.bottom;
}
