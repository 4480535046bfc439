// Sends the answer to an item's dialog.

import type { InboxDialog, InboxItem } from "../../feed/api.ts";
import { callMethod, type Params } from "../../feed/connection.ts";
import { getAgentName } from "../../feed/names.ts";
import { getAgentKey } from "../../feed/store.ts";

export type DialogProps = { item: InboxItem; dialog: InboxDialog };

type Answer = Pick<Params<"sessions.answer">, "decision" | "text" | "answers">;

/** It names the dialog that was drawn, so the service refuses it at any other. Returns a toast's text. */
export async function sendAnswer({ item, dialog }: DialogProps, pastTenseVerb: string, answer: Answer) {
  const { delivery } = await callMethod("sessions.answer", {
    id: getAgentKey(item),
    dialog: dialog.id,
    ...answer,
  });
  return `${pastTenseVerb}: ${getAgentName(item)}.${delivery ? ` The reason is ${delivery}.` : ""}`;
}
