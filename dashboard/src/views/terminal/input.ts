// Pure rules for the bytes that the page sends to an agent.

export const DETACH_KEY = "\x1c"; // Ctrl+\, and Ctrl+4 on any keyboard layout

// biome-ignore lint/suspicious/noControlCharactersInRegex: it matches escape sequences
const REPORT_PATTERN = /^\x1b\[(?:[IO]|<[\d;]+[Mm])$/;

/** Whether xterm.js generated `data` for a focus or mouse event, and not for a key. */
export const isReport = (data: string) => REPORT_PATTERN.test(data);

/** Without ESC and the other control characters, a paste can neither end its bracket nor act as a key. */
export const sanitizePaste = (text: string) => text.replace(/[^\P{Cc}\t\n\r]/gu, "");

/** `letter` is the final character of an arrow key's sequence, from A to D. */
export const encodeArrowKey = (letter: string, isApplicationMode: boolean) =>
  `\x1b${isApplicationMode ? "O" : "["}${letter}`;
