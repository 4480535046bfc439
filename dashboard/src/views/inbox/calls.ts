// Runs the call that a sign or an item suggests.

import type { MethodCall, SentMessage } from "../../feed/api.ts";
import { callMethod, type Method } from "../../feed/connection.ts";
import { confirmDelivery } from "../send/deliveries.tsx";

export const RESOLVING_NOTE = "Its agent was told, and it merges at its next `oko done`.";

type Report = {
  failed?: string | Array<{ cause: string; resolving?: boolean }> | null;
  sent?: SentMessage[];
  interrupted?: boolean;
};

/** Throws a failure that the reply reports. Returns a toast's text, unless it has shown one. */
export async function runCall({ method, params }: MethodCall, pastTenseVerb: string, agentName: string) {
  const { failed, sent, interrupted } = (await callMethod(method as Method, params)) as Report;
  const failure = typeof failed === "string" ? { cause: failed, resolving: false } : failed?.[0];
  if (failure)
    throw new Error(`${agentName}: ${failure.cause}${failure.resolving ? `\n${RESOLVING_NOTE}` : ""}`);
  if (method === "sessions.interrupt" && !interrupted)
    return `Nothing was interrupted: ${agentName} is idle.`;
  if (sent?.length) return confirmDelivery({ defect: null, sent, failed: [] });
  return `${pastTenseVerb}: ${agentName}.`;
}
