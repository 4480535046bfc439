// Connects an emulator to a stream, and decides when this viewer sets the agent's size.

import { effect, signal } from "@preact/signals";
import type { Terminal } from "@xterm/xterm";
import { isReadOnly } from "../../auth/credentials.ts";
import type { TerminalOutput } from "../../feed/api.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import { createEmulator } from "./emulator.tsx";
import type { Size } from "./geometry.ts";
import { DETACH_KEY, encodeArrowKey, isReport, sanitizePaste } from "./input.ts";
import { TerminalStream } from "./stream.ts";
import { DARK_THEME, LIGHT_THEME } from "./themes.ts";
import { TerminalViewport } from "./viewport.ts";

const RESIZE_DELAY_MS = 100;
const RESET_SEQUENCE = "\x18\x1bc";
const IS_APPLE_DEVICE = /Mac|iPhone|iPad/.test(navigator.userAgent);

export const hasScreenReaderMode = getStoredSignal("terminal-screen-reader", false);

export class TerminalController {
  readonly stream: TerminalStream;
  readonly screenSize = signal<Size | null>(null);
  /** Set from a key or a press of Fit, until the pane loses the focus or its stream closes. */
  readonly requestedSize = signal<Size | null>(null);
  #pane: HTMLElement;
  #viewport: TerminalViewport;
  #emulator: Terminal;
  #disposables: Array<() => void> = [];
  #wasClicked = false;
  #resizeTimer?: ReturnType<typeof setTimeout>;

  /** `pane` contains `viewport` and the buttons. It takes the focus when the detach key is pressed. */
  constructor(id: string, pane: HTMLElement, viewport: HTMLElement) {
    this.#pane = pane;
    this.#emulator = createEmulator(viewport);
    this.#viewport = new TerminalViewport(viewport, this.#emulator);
    this.stream = new TerminalStream(id, (...parameters) => this.#displayOutput(...parameters));
    this.#emulator.onData((data) => this.#handleData(data));
    this.#emulator.attachCustomKeyEventHandler((event) => this.#filterKeyEvent(event));
    // On the alternate screen, xterm.js turns the wheel into arrow keys.
    this.#emulator.attachCustomWheelEventHandler(() => this.#isEngaged);
    const resizeObserver = new ResizeObserver(() => this.#handleViewportResize());
    resizeObserver.observe(viewport, { box: "border-box" });
    this.#addListeners();
    this.#disposables.push(
      () => resizeObserver.disconnect(),
      effect(() => {
        this.#emulator.options.screenReaderMode = hasScreenReaderMode.value;
        this.#emulator.options.disableStdin = isReadOnly.value || this.stream.status.value.state === "ended";
      }),
      this.stream.status.subscribe(({ state }) => {
        if (state !== "live") this.requestedSize.value = null;
      }),
    );
  }

  get #isEngaged() {
    return this.requestedSize.value !== null;
  }

  dispose() {
    clearTimeout(this.#resizeTimer);
    for (const dispose of this.#disposables) dispose();
    this.stream.dispose();
    this.#emulator.dispose();
  }

  pressKeys(keys: string) {
    this.#emulator.input(keys);
  }

  pressArrowKey(letter: string) {
    this.pressKeys(encodeArrowKey(letter, this.#emulator.modes.applicationCursorKeysMode));
  }

  fitScreen() {
    if (!this.stream.isWritable || !this.#pane.contains(document.activeElement)) return;
    const size = this.#viewport.computeFittingSize();
    // Another viewer may have resized the screen since the last request.
    if ([this.requestedSize, this.screenSize].every(({ value }) => value?.join() === size.join())) return;
    this.requestedSize.value = size;
    this.stream.requestSize(size);
  }

  #disengage() {
    if (this.#isEngaged) this.stream.requestSize(null);
    this.requestedSize.value = null;
  }

  #addListeners() {
    const abortController = new AbortController();
    const options = { signal: abortController.signal, capture: true };
    this.#disposables.push(() => abortController.abort());
    const handleFocusOut = ({ relatedTarget }: FocusEvent) => {
      this.#wasClicked = false;
      if (!this.#pane.contains(relatedTarget as Node | null)) this.#disengage();
    };
    this.#pane.addEventListener("focusout", handleFocusOut, options); // also when the window loses the focus
    this.#viewport.element.addEventListener("paste", (event) => this.#pasteText(event), options);
    this.#viewport.element.addEventListener(
      "click",
      () => {
        this.#emulator.focus();
        this.#wasClicked = true;
      },
      options,
    );
  }

  async #displayOutput({ data, size }: TerminalOutput, hasLightBackground: boolean) {
    if (size) {
      const theme = hasLightBackground ? LIGHT_THEME : DARK_THEME;
      this.#emulator.options.theme = theme;
      this.#viewport.element.style.background = theme.background ?? "";
      this.#emulator.resize(...size);
      this.#emulator.write(RESET_SEQUENCE);
      this.screenSize.value = size;
      this.#viewport.scaleFont();
    }
    if (data)
      await new Promise<void>((resolve) => this.#emulator.write(Uint8Array.fromBase64(data), resolve));
  }

  #handleData(data: string) {
    if (data === DETACH_KEY) this.#detach();
    else if (!isReport(data)) {
      if (!this.#isEngaged) this.fitScreen();
      this.stream.writeKeys(data);
    } else if (this.#isEngaged && this.stream.isWritable) this.stream.writeKeys(data);
  }

  #detach() {
    this.#disengage();
    this.#pane.focus();
  }

  /** Returns false for an event that xterm.js must not handle. */
  #filterKeyEvent(event: KeyboardEvent) {
    const { key, ctrlKey, shiftKey } = event;
    if (shiftKey && key.startsWith("Page")) return true;
    if (this.#emulator.options.disableStdin) return false;
    // Someone who only tabs through the page must not press Tab in the agent.
    if (key === "Tab") return this.#isEngaged || this.#wasClicked;
    const isClipboardKey = key === "v" || (key === "c" && this.#emulator.hasSelection());
    if (ctrlKey && isClipboardKey && !IS_APPLE_DEVICE) return false;
    // xterm.js would send Return for Shift+Enter, which submits; the CLIs take a line feed as a new line.
    const keys = shiftKey && key === "Enter" ? "\n" : ctrlKey && key === "\\" ? DETACH_KEY : null;
    if (keys === null) return true;
    event.preventDefault();
    if (event.type === "keydown") this.pressKeys(keys);
    return false;
  }

  #pasteText(event: ClipboardEvent) {
    event.preventDefault();
    event.stopPropagation();
    const text = sanitizePaste(event.clipboardData?.getData("text/plain") ?? "");
    if (text) this.#emulator.paste(text);
  }

  #handleViewportResize() {
    clearTimeout(this.#resizeTimer);
    this.#resizeTimer = setTimeout(() => this.#isEngaged && this.fitScreen(), RESIZE_DELAY_MS);
    this.#viewport.scaleFont();
  }
}
