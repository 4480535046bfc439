// xterm.js, restricted to displaying: an agent's output can cause no input, request or navigation.

import "@xterm/xterm/css/xterm.css";
import "./style-element.ts";
import { Unicode11Addon } from "@xterm/addon-unicode11";
import { type IFunctionIdentifier, Terminal } from "@xterm/xterm";
import { Button } from "../../components/buttons.tsx";
import { openDialog } from "../../components/dialogs.tsx";
import { DARK_THEME } from "./themes.ts";

const SCROLLBACK_LINES = 3000; // as much as a repaint holds
const MIN_CONTRAST_RATIO = 4.5;

// Every query that xterm.js answers by default. The service's emulator has answered it already.
const CSI_QUERIES: IFunctionIdentifier[] = [
  { final: "c" },
  { prefix: ">", final: "c" },
  { final: "n" },
  { prefix: "?", final: "n" },
  { intermediates: "$", final: "p" },
  { prefix: "?", intermediates: "$", final: "p" },
];
const DCS_QUERY = { intermediates: "$", final: "q" };
const OSC_COLOUR_COMMANDS = [4, 10, 11, 12];

/** With no addon for them, OSC 52 and images do nothing, and no listener takes the title. */
export function createEmulator(parent: HTMLElement) {
  const emulator = new Terminal({
    allowProposedApi: true, // for `unicode`
    altClickMovesCursor: false,
    fontFamily: getComputedStyle(parent).getPropertyValue("--mono"),
    linkHandler: { activate: (_, url) => confirmLink(new URL(url).href) }, // called only for http and https
    logLevel: "off",
    macOptionClickForcesSelection: true,
    minimumContrastRatio: MIN_CONTRAST_RATIO,
    scrollback: SCROLLBACK_LINES,
    theme: DARK_THEME,
  });
  emulator.loadAddon(new Unicode11Addon());
  emulator.unicode.activeVersion = "11";
  for (const query of CSI_QUERIES) emulator.parser.registerCsiHandler(query, () => true);
  for (const command of OSC_COLOUR_COMMANDS) emulator.parser.registerOscHandler(command, () => true);
  emulator.parser.registerDcsHandler(DCS_QUERY, () => true);
  emulator.open(parent);
  return emulator;
}

/** A link's text can differ from its destination. `href` is ASCII, so no character disguises it. */
function confirmLink(href: string) {
  openDialog("Open this link?", (close) => (
    <div class="stack">
      <p class="muted">
        The agent's output links to <strong>{new URL(href).host}</strong>.
      </p>
      <pre class="block">{href}</pre>
      <div class="actions end">
        <Button onClick={close}>Cancel</Button>
        <a class="button primary" href={href} target="_blank" rel="noopener noreferrer" onClick={close}>
          Open
        </a>
      </div>
    </div>
  ));
}
