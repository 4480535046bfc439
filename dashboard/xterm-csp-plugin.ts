// xterm.js creates style elements and sets `style` attributes, which the Content-Security-Policy forbids, and its
// `documentOverride` reaches only two of those four places. This plugin redirects all of them to the CSSOM.

import type { Plugin } from "vite";

const REPLACEMENTS = [
  // src/views/terminal/style-element.ts defines that element.
  { pattern: /\.createElement\("style"\)/g, replacement: '.createElement("oko-style")', expectedCount: 3 },
  { pattern: /\.setAttribute\("style",/g, replacement: ".style.cssText=(", expectedCount: 1 },
];

export const xtermCspPlugin: Plugin = {
  name: "xterm-csp",
  transform: {
    filter: { id: /@xterm\/xterm\/lib\/xterm\.mjs$/ },
    handler(source) {
      return REPLACEMENTS.reduce((code, { pattern, replacement, expectedCount }) => {
        const count = code.match(pattern)?.length ?? 0;
        if (count !== expectedCount)
          this.error(`expected ${expectedCount} matches of ${pattern}, got ${count}`);
        return code.replace(pattern, replacement);
      }, source);
    },
  },
};
