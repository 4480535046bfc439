// The key that submits a multi-line text.

import type { TargetedKeyboardEvent } from "preact";

export const isSubmitKey = (event: KeyboardEvent) =>
  event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat && !event.isComposing;

/** A form's `onKeyDown`. */
export function handleSubmitKey(event: TargetedKeyboardEvent<HTMLFormElement>) {
  if (!isSubmitKey(event)) return;
  event.preventDefault(); // or it would also press the focused button
  event.currentTarget.requestSubmit();
}
