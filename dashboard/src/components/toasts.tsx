// Transient messages about an action's result.

import { signal } from "@preact/signals";
import { Check, TriangleAlert, X } from "lucide-preact";
import { CodeSpans } from "./text.tsx";

const MAX_TOAST_COUNT = 3;
const SUCCESS_TIMEOUT_MS = 4000;

type Toast = { id: number; text: string; tone: "good" | "info" | "bad" };

const toasts = signal<Toast[]>([]);
let lastToastId = 0;

/** An error stays until it is dismissed: it may quote the command that fixes it. */
export function showToast(text: string, tone: Toast["tone"] = "good") {
  const id = ++lastToastId;
  toasts.value = [...toasts.value, { id, text, tone }].slice(-MAX_TOAST_COUNT);
  if (tone !== "bad") setTimeout(() => dismissToast(id), SUCCESS_TIMEOUT_MS);
}

export const showError = (error: unknown) => showToast((error as Error).message, "bad");

function dismissToast(id: number) {
  toasts.value = toasts.value.filter((toast) => toast.id !== id);
}

export function Toasts() {
  return (
    <div id="toasts" role="status">
      {toasts.value.map(({ id, text, tone }) => (
        <div key={id} class={`toast ${tone}`}>
          {tone === "good" ? <Check /> : <TriangleAlert />}
          <p>
            <CodeSpans text={text} />
          </p>
          <button type="button" class="icon-button" aria-label="Dismiss" onClick={() => dismissToast(id)}>
            <X />
          </button>
        </div>
      ))}
    </div>
  );
}
