// The colour theme. A cookie, unlike storage, follows the page to a new port.

import { signal } from "@preact/signals";

const COOKIE_LIFETIME_SECONDS = 365 * 86400;

export const THEME_LABELS = { system: "As the system", light: "Light", dark: "Dark" };

export const theme = signal(document.cookie.match(/\boko-theme=(\w+)/)?.[1] ?? "system");

theme.subscribe((name) => {
  // biome-ignore lint/suspicious/noDocumentCookie: `cookieStore` is asynchronous, and the first paint needs the theme
  document.cookie = `oko-theme=${name}; max-age=${name === "system" ? 0 : COOKIE_LIFETIME_SECONDS}; samesite=strict`;
  document.documentElement.dataset.theme = name;
});
