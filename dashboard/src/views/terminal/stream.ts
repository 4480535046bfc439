// A terminal's stream. It is open while the page is visible, and reopens after any failure.

import { signal } from "@preact/signals";
import { showToast } from "../../components/toasts.tsx";
import type { OpenTerminalResponse, TerminalOutput } from "../../feed/api.ts";
import {
  callMethod,
  connectionStatus,
  DisconnectedError,
  queryMethod,
  snapshotCount,
} from "../../feed/connection.ts";
import { capitalizeText } from "../../lib/format.ts";
import type { Size } from "./geometry.ts";

const RETRY_DELAYS_MS = [0, 250, 500, 1000, 2000];
const MAX_RETRY_DELAY_MS = 4000;
const NOTICE_DURATION_MS = 15000;

/** `cause` says why the stream is down, or how the agent ended. */
export type StreamStatus = { state: "connecting" | "live" | "down" | "ended"; cause?: string };

/** The next output is requested only once the returned promise has resolved. */
type OutputHandler = (output: TerminalOutput, hasLightBackground: boolean) => Promise<void>;

export class TerminalStream {
  readonly status = signal<StreamStatus>({ state: "connecting" });
  readonly hasDroppedInput = signal(false);
  #id: string;
  #handleOutput: OutputHandler;
  #streamId: number | null = null;
  #writeCount = 0;
  #hasWriteFailed = false;
  #noticeTimer?: ReturnType<typeof setTimeout>;
  #failureCount = 0;
  #isDisposed = false;
  #endRetryDelay = () => {};

  constructor(id: string, handleOutput: OutputHandler) {
    this.#id = id;
    this.#handleOutput = handleOutput;
    this.#run();
  }

  get isWritable() {
    return this.status.value.state === "live" && connectionStatus.value === "live";
  }

  /** Keys are never queued: the person has not seen the screen that they would reach later. */
  writeKeys(keys: string) {
    const stream = this.#streamId;
    if (stream === null || !this.isWritable) return this.#reportDroppedInput();
    callMethod("terminal.write", { stream, index: this.#writeCount++, keys }).catch((error: Error) => {
      if (!(error instanceof DisconnectedError || this.#hasWriteFailed)) {
        showToast(capitalizeText(error.message), "bad");
      }
      this.#hasWriteFailed = true; // the writes after it fail too, and need no toast of their own
      this.#reportDroppedInput();
      if (stream === this.#streamId) this.#closeStream();
    });
  }

  requestSize(size: Size | null) {
    if (this.#streamId === null) return;
    queryMethod("terminal.resize", { stream: this.#streamId, size }).catch(() => {}); // the read reports it
  }

  dispose() {
    this.#isDisposed = true;
    this.#closeStream();
    this.#endRetryDelay();
  }

  #reportDroppedInput() {
    this.hasDroppedInput.value = true;
    clearTimeout(this.#noticeTimer);
    this.#noticeTimer = setTimeout(() => {
      this.hasDroppedInput.value = false;
    }, NOTICE_DURATION_MS);
  }

  async #run() {
    const handleVisibilityChange = () => (document.hidden ? this.#closeStream() : this.#endRetryDelay());
    document.addEventListener("visibilitychange", handleVisibilityChange);
    const stopWatchingSnapshots = snapshotCount.subscribe(() => this.#endRetryDelay());
    while (!this.#isDisposed && this.status.value.state !== "ended") {
      try {
        if (!document.hidden) await this.#relayOutput(await queryMethod("terminal.open", { id: this.#id }));
      } catch (error) {
        const cause = error instanceof DisconnectedError ? "Oko is not reachable" : (error as Error).message;
        // A first attempt may only have preceded the page's connection.
        if (this.status.value.state !== "connecting" || this.#failureCount) {
          this.status.value = { state: "down", cause };
        }
      }
      this.#closeStream();
      await new Promise<void>((resolve) => {
        this.#endRetryDelay = resolve;
        setTimeout(resolve, RETRY_DELAYS_MS[this.#failureCount++] ?? MAX_RETRY_DELAY_MS);
      });
    }
    document.removeEventListener("visibilitychange", handleVisibilityChange);
    stopWatchingSnapshots();
  }

  async #relayOutput({ stream, hasLightBackground }: OpenTerminalResponse) {
    this.#streamId = stream;
    this.#writeCount = 0;
    this.#hasWriteFailed = false;
    while (this.#streamId === stream && !this.#isDisposed && !document.hidden) {
      const output = await queryMethod("terminal.read", { stream }).catch((error) => {
        if (this.#streamId === stream) throw error;
      });
      if (!output || this.#streamId !== stream) return;
      await this.#handleOutput(output, hasLightBackground);
      if (output.end !== null) {
        this.status.value = { state: "ended", cause: output.end };
        return;
      }
      if (this.status.value.state === "live") this.#failureCount = 0;
      else if (this.#streamId === stream) this.status.value = { state: "live" };
    }
  }

  #closeStream() {
    if (this.#streamId !== null) queryMethod("terminal.close", { stream: this.#streamId }).catch(() => {});
    this.#streamId = null;
    if (this.status.value.state === "live") this.status.value = { state: "connecting" };
  }
}
