// An agent chooses its colours for the background that Oko reported to it, so that selects the theme.

import type { ITheme } from "@xterm/xterm";

export const DARK_THEME: ITheme = {
  background: "#0b0c0e",
  foreground: "#e5e5e5",
  cursor: "#e5e5e5",
  cursorAccent: "#0b0c0e",
  selectionBackground: "#585ee066",
  black: "#24262c",
  red: "#f2777a",
  green: "#5fd08f",
  yellow: "#f2b95c",
  blue: "#7aa6f7",
  magenta: "#c99bf0",
  cyan: "#62cdd6",
  white: "#c9cbd2",
  brightBlack: "#838692",
  brightRed: "#ff9a9c",
  brightGreen: "#8ae6af",
  brightYellow: "#ffd58f",
  brightBlue: "#a3c2ff",
  brightMagenta: "#dfbcff",
  brightCyan: "#93e4ea",
  brightWhite: "#ffffff",
};

// It keeps xterm.js's palette, which `minimumContrastRatio` darkens where necessary.
export const LIGHT_THEME: ITheme = {
  background: "#ffffff",
  foreground: "#1a1b20",
  cursor: "#1a1b20",
  cursorAccent: "#ffffff",
  selectionBackground: "#4f55d640",
};
