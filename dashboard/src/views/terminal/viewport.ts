// The element around the emulator. It scales the screen to fit, and scrolls one that is still too large.

import type { Terminal } from "@xterm/xterm";
import { computeFontSize, computeScreenSize } from "./geometry.ts";

const EDGE_WIDTH = 6; // the element's border and padding, as in terminal.css
const SCROLLBAR_WIDTH = 14; // of xterm.js, which draws it over the last columns

export class TerminalViewport {
  readonly element: HTMLElement;
  #emulator: Terminal;
  #canvasContext = new OffscreenCanvas(1, 1).getContext("2d") as OffscreenCanvasRenderingContext2D;
  #cellHeight = 1;
  #hasVerticalOverflow = false;
  #automaticScrollTop: number | null = null;
  #touchY = 0;

  constructor(element: HTMLElement, emulator: Terminal) {
    this.element = element;
    this.#emulator = emulator;
    emulator.onRender(() => this.#revealLastRow());
    for (const type of ["touchstart", "touchmove"] as const) {
      element.addEventListener(type, (event) => this.#scrollByTouch(event), { passive: true });
    }
  }

  computeFittingSize() {
    return computeScreenSize(this.#getArea(), this.#measureCell);
  }

  scaleFont() {
    const { cols, rows, options } = this.#emulator;
    const area = this.#getArea();
    options.fontSize = computeFontSize([cols, rows], area, this.#measureCell);
    this.#cellHeight = this.#measureCell(options.fontSize).height;
    this.#hasVerticalOverflow = rows * this.#cellHeight > area.height;
    this.#automaticScrollTop = null;
    this.#revealLastRow();
  }

  /** From the border box, which the element's own scrollbars do not change. */
  #getArea() {
    const { offsetWidth, offsetHeight } = this.element;
    return { width: offsetWidth - 2 * EDGE_WIDTH - SCROLLBAR_WIDTH, height: offsetHeight - 2 * EDGE_WIDTH };
  }

  /** Measures as xterm.js does, which has no API for a font size other than its current one. */
  #measureCell = (fontSize: number) => {
    this.#canvasContext.font = `${fontSize}px ${this.#emulator.options.fontFamily}`;
    const { width, fontBoundingBoxAscent, fontBoundingBoxDescent } = this.#canvasContext.measureText("W");
    const deviceHeight = Math.ceil((fontBoundingBoxAscent + fontBoundingBoxDescent) * devicePixelRatio);
    return { width, height: deviceHeight / devicePixelRatio };
  };

  /** A CLI's composer and dialogs are in its last rows of text. This stops once the person scrolls. */
  #revealLastRow() {
    const { element } = this;
    if (!this.#hasVerticalOverflow || (this.#automaticScrollTop ?? element.scrollTop) !== element.scrollTop)
      return;
    const buffer = this.#emulator.buffer.active;
    let row = this.#emulator.rows - 1;
    while (
      row > buffer.cursorY &&
      !buffer
        .getLine(buffer.baseY + row)
        ?.translateToString()
        .trim()
    )
      row--;
    element.scrollTop = (row + 1) * this.#cellHeight + 2 * EDGE_WIDTH - element.clientHeight;
    this.#automaticScrollTop = element.scrollTop;
  }

  /** xterm.js 6.0 does not scroll its scrollback by touch. */
  #scrollByTouch({ type, touches }: TouchEvent) {
    const y = touches[0]?.clientY ?? this.#touchY;
    const lineCount = Math.trunc((this.#touchY - y) / this.#cellHeight);
    const { viewportY, baseY } = this.#emulator.buffer.active;
    if (type === "touchstart" || (this.element.scrollTop > 0 && viewportY === baseY)) this.#touchY = y;
    else {
      this.#emulator.scrollLines(lineCount);
      this.#touchY -= lineCount * this.#cellHeight;
    }
  }
}
