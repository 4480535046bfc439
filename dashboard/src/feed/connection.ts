// The connection to the service: method calls, the feed's frames, and reconnection.

import { signal } from "@preact/signals";
import {
  addSignInListener,
  buildId,
  getCredential,
  isReadOnly,
  redeemPendingTicket,
  removeCredential,
  verifyCredential,
} from "../auth/credentials.ts";
import { isStorageSafe } from "../lib/storage.ts";
import type { Methods } from "./api.ts";
import type { Frames, FrameType } from "./frames.ts";

const HEARTBEAT_INTERVAL_MS = 3000;
const ACTION_TIMEOUT_MS = 10000;
const HANDSHAKE_TIMEOUT_MS = 20000;
const DEAD_SOCKET_TIMEOUT_MS = 20000;
const RETRY_DELAYS_MS = [100, 250, 500, 1000, 1000, 1000];
const MAX_RETRY_DELAY_MS = 2000;

export type Method = keyof Methods;
export type Params<M extends Method> = Methods[M]["params"];
export type Result<M extends Method> = Methods[M]["result"];

type Reply = { jsonrpc: string; id: number; result?: unknown; error?: { message: string } };
type FeedEvent = { type: FrameType; at?: string };

/** `silent` is connected, and not answering. */
export type ConnectionStatus = "connecting" | "live" | "silent" | "down" | "refused";

export const connectionStatus = signal<ConnectionStatus>("connecting");

/** Grows with each snapshot. A query or a subscription that depends on it runs again after a reconnection. */
export const snapshotCount = signal(0);

export class DisconnectedError extends Error {}

const listeners = new Map<FrameType, Set<(frame: never) => void>>();
const pendingRequests = new Map<number, PromiseWithResolvers<unknown>>();
let socket: WebSocket | null = null;
let socketCreatedAt = 0;
let lastRequestId = 0;
let lastFrameAt: number | null = null;
let failureCount = 0;
let isPingPending = false;
let clockOffsetMs = 0; // the service's clock minus the browser's

export const isConnected = () => socket?.readyState === WebSocket.OPEN;

export const getLastFrameAt = () => lastFrameAt;

/** Returns a function that removes the listener. */
export function addFrameListener<T extends FrameType>(type: T, listener: (frame: Frames[T]) => void) {
  const typeListeners = listeners.get(type) ?? new Set();
  listeners.set(type, typeListeners.add(listener));
  return () => void typeListeners.delete(listener);
}

/** For an action. The service refuses it if it reads the request more than `ACTION_TIMEOUT_MS` later. */
export function callMethod<M extends Method>(method: M, params: Params<M>) {
  const expiresAt = new Date(Date.now() + clockOffsetMs + ACTION_TIMEOUT_MS).toISOString();
  return sendRequest({ method, params, expiresAt }) as Promise<Result<M>>;
}

/** For a read or a subscription, which never expires. */
export function queryMethod<M extends Method>(method: M, params: Params<M>) {
  return sendRequest({ method, params }) as Promise<Result<M>>;
}

function sendRequest(request: object) {
  if (!isConnected())
    return Promise.reject(new DisconnectedError("Oko is not reachable, so nothing was done."));
  const pendingRequest = Promise.withResolvers<unknown>();
  pendingRequests.set(++lastRequestId, pendingRequest);
  socket?.send(JSON.stringify({ jsonrpc: "2.0", id: lastRequestId, ...request }));
  return pendingRequest.promise;
}

export function connect() {
  setInterval(checkHeartbeat, HEARTBEAT_INTERVAL_MS);
  addSignInListener(() => connectionStatus.value === "refused" && location.reload());
  tryConnection({ isPortTrusted: true }); // it has just served this page
}

/** Only Oko's own refusal, or having no credential, ends the retries. */
async function tryConnection({ isPortTrusted }: { isPortTrusted: boolean }) {
  try {
    await redeemPendingTicket();
  } catch {
    return scheduleRetry();
  }
  const credential = getCredential();
  if (!credential) {
    connectionStatus.value = "refused";
    return;
  }
  const state = isPortTrusted ? "valid" : await verifyCredential(credential);
  isStorageSafe.value = state === "valid" || state === "unavailable";
  if (state === "valid") return openSocket(credential.secret);
  if (state !== "refused") return scheduleRetry();
  removeCredential(credential);
  tryConnection({ isPortTrusted: false });
}

function scheduleRetry() {
  connectionStatus.value = "down";
  const delayMs = RETRY_DELAYS_MS[failureCount++] ?? MAX_RETRY_DELAY_MS;
  setTimeout(() => tryConnection({ isPortTrusted: false }), delayMs);
}

function openSocket(secret: string) {
  const newSocket = new WebSocket("/feed", ["oko.page", secret]);
  newSocket.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    if (frame.type === "device") handleDeviceFrame(frame);
    else handleFrame(frame);
  };
  newSocket.onclose = closeSocket;
  setTimeout(() => newSocket.readyState === WebSocket.CONNECTING && closeSocket(), HANDSHAKE_TIMEOUT_MS);
  socket = newSocket;
  socketCreatedAt = Date.now();
}

/** Does not wait for the closing handshake, which a dead connection never completes. */
function closeSocket() {
  if (!socket) return;
  socket.onclose = socket.onmessage = null;
  socket.close();
  socket = null;
  const cause =
    "The connection broke before Oko answered. It may have been done, so look before you repeat it.";
  for (const { reject } of pendingRequests.values()) reject(new DisconnectedError(cause));
  pendingRequests.clear();
  scheduleRetry();
}

/** After an upgrade it reloads, but once for each build: a proxy's cache may keep serving the old page. */
function handleDeviceFrame({ readOnly, build }: { readOnly: boolean; build: string }) {
  isReadOnly.value = readOnly;
  if (build !== buildId && sessionStorage.getItem("reloaded for build") !== build) {
    sessionStorage.setItem("reloaded for build", build);
    location.reload();
  }
}

function handleFrame(frame: Reply | FeedEvent) {
  lastFrameAt = Date.now();
  failureCount = 0;
  if ("jsonrpc" in frame) {
    const request = pendingRequests.get(frame.id);
    pendingRequests.delete(frame.id);
    if (frame.error) request?.reject(new Error(frame.error.message));
    else request?.resolve(frame.result);
  } else {
    if (frame.type !== "inbox") updateClockOffset(frame); // an item's `at` is its own, by its machine's clock
    for (const listener of [...(listeners.get(frame.type) ?? [])]) listener(frame as never);
    if (frame.type === "snapshot") snapshotCount.value++;
  }
  connectionStatus.value = "live";
}

function updateClockOffset({ at }: { at?: string }) {
  if (at) clockOffsetMs = Date.parse(at) - Date.now();
}

/** A suspended or hung service keeps its socket open, so only a ping detects it. */
function checkHeartbeat() {
  if (!isConnected()) return;
  if (isPingPending) {
    const silenceMs = Date.now() - Math.max(lastFrameAt ?? 0, socketCreatedAt); // includes a phone's sleep
    if (silenceMs > HEARTBEAT_INTERVAL_MS) connectionStatus.value = "silent";
    if (silenceMs > DEAD_SOCKET_TIMEOUT_MS) closeSocketIfDead();
    return;
  }
  isPingPending = true;
  queryMethod("feed.ping", {})
    .then(updateClockOffset, () => {})
    .finally(() => {
      isPingPending = false;
    });
}

/** A socket is dead, as after a phone has changed networks, if Oko answers over HTTP and still not on it. */
async function closeSocketIfDead() {
  const [silentSocket, silentSince, credential] = [socket, lastFrameAt, getCredential()];
  const state = credential && (await verifyCredential(credential));
  if (state === "unknown") return;
  setTimeout(
    () => socket === silentSocket && lastFrameAt === silentSince && closeSocket(),
    HEARTBEAT_INTERVAL_MS,
  );
}
