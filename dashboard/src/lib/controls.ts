// Makes visible the characters that could reorder or hide an agent's text.

const CONTROL_PATTERN = /(?![\t\n]|\r\n)[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

/** Replaces each control character but a tab or a line break with its code point, such as `<U+202E>`. */
export const revealControls = (text: string) =>
  text.replace(
    CONTROL_PATTERN,
    (control) => `<U+${control.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}>`,
  );
