// A message that is being written, with its targets and options. It outlives its view and a reload.

import { type Signal, signal } from "@preact/signals";
import { getStoredSignal } from "../../lib/storage.ts";

export const NEW_DEFECT = "new";

export type Timing = "after" | "now" | "redirect";

export type Draft = {
  text: string;
  timing: Timing;
  /** Null follows the default, until the first key fixes it. */
  defect: string | null;
};

/** A send may be in flight when its view closes, so the next composer shares its `status`. */
export type DraftState = {
  draft: Signal<Draft>;
  status: Signal<{ isSending: boolean; errorMessage: string | null }>;
};

const EMPTY_DRAFT: Draft = { text: "", timing: "after", defect: null };

const draftStates = new Map<string, DraftState>();

export function getDraftState(key: string) {
  const state = draftStates.get(key) ?? {
    draft: getStoredSignal(`message ${key}`, EMPTY_DRAFT),
    status: signal({ isSending: false, errorMessage: null }),
  };
  draftStates.set(key, state);
  return state;
}

/** What was typed during the send is a follow-up: it repeats no sent text, and opens no second defect. */
export function removeSentText(draft: Draft, sentText: string): Draft {
  const text = draft.text.startsWith(sentText) ? draft.text.slice(sentText.length).trimStart() : draft.text;
  return text ? { ...draft, text, defect: null } : EMPTY_DRAFT;
}

/** Does nothing if `targetKey` has a text of its own. */
export function moveDraft(sourceKey: string, targetKey: string) {
  const [source, target] = [getDraftState(sourceKey).draft, getDraftState(targetKey).draft];
  if (source === target || target.value.text) return;
  target.value = source.value;
  source.value = EMPTY_DRAFT;
}

export const getTimingParams = (timing: Timing) =>
  ({ now: timing === "now", intervention: timing === "redirect" ? "redirect" : "message" }) as const;
