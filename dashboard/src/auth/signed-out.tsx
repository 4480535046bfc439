// What a device sees when Oko has refused it. It replaces the whole page, so that no data stays in view.

import "./signed-out.css";
import { LockKeyhole } from "lucide-preact";
import { CopyableCommand } from "../components/buttons.tsx";
import { ErrorMessage, useViewTitle } from "../components/layout.tsx";
import { Toasts } from "../components/toasts.tsx";
import { capitalizeText } from "../lib/format.ts";
import { isPaired, ticketRefusal } from "./credentials.ts";

const TEXTS = isPaired
  ? {
      title: "This device is not paired",
      help: "Run this on Oko's machine, and scan the code. A pairing ends when it is revoked, and at a reboot.",
      command: "oko dashboard --pair",
    }
  : {
      title: "This browser is signed out",
      help: "Run this to sign in. A sign-in ends when it is revoked, and at a reboot.",
      command: "oko dashboard",
    };

export function SignedOutScreen() {
  useViewTitle("Signed out");
  return (
    <main class="signed-out">
      <div class="empty">
        <LockKeyhole />
        <h1 class="title">{TEXTS.title}</h1>
        <ErrorMessage text={ticketRefusal.value && `${capitalizeText(ticketRefusal.value)}.`} />
        <p role="alert">{TEXTS.help}</p>
        <CopyableCommand command={TEXTS.command} />
      </div>
      <Toasts />
    </main>
  );
}
