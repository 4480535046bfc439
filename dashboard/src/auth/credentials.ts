// This device's secret: exchanging a link's ticket for it, and checking that Oko still accepts it.

import { signal } from "@preact/signals";

const STORAGE_KEY = "credential";
const REQUEST_TIMEOUT_MS = 5000;
const TICKET_HASH_PREFIX = "#ticket=";

export type Credential = { id: string; secret: string };

/** `unavailable` is HTTP 503, as from the keeper. With `unknown`, the port may be another program's. */
export type CredentialState = "valid" | "refused" | "unavailable" | "unknown";

export const buildId = document.querySelector<HTMLMetaElement>('meta[name="oko-build"]')?.content;

export const isPaired = location.protocol === "https:";

/** Whether this device may only read. Views hide their actions, and the service refuses them. */
export const isReadOnly = signal(false);

/** Why Oko refused the link with which this page was opened. */
export const ticketRefusal = signal<string | null>(null);

let pendingTicket = takeTicketFromUrl();

// A link that is opened in a tab which already shows the page changes only the hash.
addEventListener("hashchange", () => location.hash.startsWith(TICKET_HASH_PREFIX) && location.reload());

function takeTicketFromUrl() {
  const query = new URLSearchParams(location.search);
  const isInHash = location.hash.startsWith(TICKET_HASH_PREFIX);
  const ticket = isInHash
    ? location.hash.slice(TICKET_HASH_PREFIX.length)
    : (query.get("ticket") ?? query.get("token"));
  if (isInHash || location.search) history.replaceState(null, "", `/${isInHash ? "" : location.hash}`);
  return ticket && encodeURIComponent(ticket); // a header takes only Latin-1
}

export function getCredential(): Credential | null {
  const [id, secret] =
    localStorage
      .getItem(STORAGE_KEY)
      ?.match(/^(\w+) (\w+)$/)
      ?.slice(1) ?? [];
  return id && secret ? { id, secret } : null;
}

/** Calls `listener` when another tab has signed in. */
export function addSignInListener(listener: () => void) {
  addEventListener("storage", ({ key, newValue }) => key === STORAGE_KEY && newValue && listener());
}

/** Throws if Oko did not answer, and the next call then tries the same ticket. */
export async function redeemPendingTicket() {
  if (!pendingTicket) return;
  const response = await fetch("/sign-in", {
    method: "POST",
    headers: { "Oko-Ticket": pendingTicket, "Oko-Secret": getCredential()?.secret ?? "" },
    referrerPolicy: "same-origin", // under the page's own policy, some browsers send `Origin: null`
  });
  if (response.status >= 500) throw new Error(`The sign-in failed with HTTP ${response.status}.`);
  if (response.ok) {
    const { id, secret }: Credential = await response.json();
    localStorage.setItem(STORAGE_KEY, `${id} ${secret}`);
  } else {
    ticketRefusal.value = (await response.text()).trim();
  }
  pendingTicket = null;
}

/** Sends no secret: whoever has the port must prove that it has the secret's hash. */
export async function verifyCredential({ id, secret }: Credential): Promise<CredentialState> {
  const nonce = crypto.randomUUID();
  try {
    const response = await fetch(`/proof?device=${id}&nonce=${nonce}`, {
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    if (response.status === 503) return "unavailable";
    const { proof } = await response.json();
    if (proof === null) return "refused";
    return proof === (await computeProof(secret, nonce)) ? "valid" : "unknown";
  } catch {
    return "unknown";
  }
}

/** Keeps a newer credential, which another tab may have stored meanwhile. */
export function removeCredential({ id }: Credential) {
  if (getCredential()?.id === id) localStorage.removeItem(STORAGE_KEY);
}

/** As `compute_proof` in oko/io/rpc/authentication.py. */
async function computeProof(secret: string, nonce: string) {
  const secretHash = formatHex(await crypto.subtle.digest("SHA-256", encodeText(secret)));
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", encodeText(secretHash), algorithm, false, ["sign"]);
  return formatHex(await crypto.subtle.sign("HMAC", key, encodeText(nonce)));
}

const encodeText = (text: string) => new TextEncoder().encode(text);

const formatHex = (buffer: ArrayBuffer) =>
  Array.from(new Uint8Array(buffer), (byte) => byte.toString(16).padStart(2, "0")).join("");
