import { defineConfig } from "vite";
import { xtermCspPlugin } from "./xterm-csp-plugin.ts";

export default defineConfig({
  logLevel: "warn",
  plugins: [xtermCspPlugin],
  resolve: { alias: { react: "preact/compat", "react-dom": "preact/compat" } }, // for virtua
  build: {
    outDir: "../oko/dashboard",
    emptyOutDir: true,
    assetsInlineLimit: 0, // the Content-Security-Policy forbids `data:` URLs
    license: { fileName: "licenses.md" },
    modulePreload: { polyfill: false },
    rolldownOptions: { checks: { moduleLevelDirective: false } }, // virtua has "use client"
    target: "esnext",
  },
});
