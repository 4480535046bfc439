// An agent's live terminal, with its status and the keys that a phone lacks.

import "./terminal.css";
import {
  Accessibility,
  ArrowDown,
  ArrowLeft,
  ArrowRight,
  ArrowUp,
  Maximize,
  SquareTerminal,
} from "lucide-preact";
import type { ComponentChildren, TargetedMouseEvent } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { isReadOnly } from "../../auth/credentials.ts";
import { EmptyState } from "../../components/layout.tsx";
import { CodeSpans } from "../../components/text.tsx";
import { connectionStatus } from "../../feed/connection.ts";
import { findAgent } from "../../feed/store.ts";
import { capitalizeText, quoteIdentifier } from "../../lib/format.ts";
import { hasScreenReaderMode, TerminalController } from "./controller.ts";

const NAMED_KEYS = { Esc: "\x1b", Tab: "\t", "Ctrl+C": "\x03" };
const ARROW_KEYS = [
  ["Left", "D", ArrowLeft],
  ["Up", "A", ArrowUp],
  ["Down", "B", ArrowDown],
  ["Right", "C", ArrowRight],
] as const;

type ControllerProps = { controller: TerminalController };

export function TerminalPane({ id }: { id: string }) {
  const agent = findAgent(id);
  if (agent && !agent.terminal) {
    return (
      <EmptyState
        icon={SquareTerminal}
        title="No terminal to show"
        help="This session has no broker terminal, so Oko sees only its transcript. To continue it in one:"
        command={`oko sessions resume ${quoteIdentifier(id)}`}
      />
    );
  }
  const terminal = agent?.terminal ?? id;
  return <LiveTerminal key={terminal} id={terminal} />;
}

function LiveTerminal({ id }: { id: string }) {
  const pane = useRef<HTMLElement>(null);
  const viewport = useRef<HTMLDivElement>(null);
  const [controller, setController] = useState<TerminalController | null>(null);
  useLayoutEffect(() => {
    if (!pane.current || !viewport.current) return;
    const newController = new TerminalController(id, pane.current, viewport.current);
    setController(newController);
    return () => newController.dispose();
  }, [id]);
  return (
    <section ref={pane} class="terminal-pane" aria-label="Terminal" tabIndex={-1}>
      <div ref={viewport} class="terminal-viewport" />
      <div class="terminal-bar">{controller && <TerminalBar controller={controller} />}</div>
    </section>
  );
}

function TerminalBar({ controller }: ControllerProps) {
  const canType = !isReadOnly.value && controller.stream.status.value.state !== "ended";
  return (
    <>
      <StatusLine controller={controller} />
      {canType && <KeyRow controller={controller} />}
      <div class="terminal-tools">
        {canType && (
          <BarButton title="Resize the agent's screen to this pane" onPress={() => controller.fitScreen()}>
            <Maximize /> Fit
          </BarButton>
        )}
        <button
          type="button"
          class="icon-button"
          aria-label="Screen reader mode"
          title="Screen reader mode"
          aria-pressed={hasScreenReaderMode.value}
          onClick={() => {
            hasScreenReaderMode.value = !hasScreenReaderMode.value;
          }}
        >
          <Accessibility />
        </button>
      </div>
    </>
  );
}

/** One line of a fixed height, since a change of the viewport's height would resize the agent. */
function StatusLine({ controller }: ControllerProps) {
  const { stream, screenSize, requestedSize } = controller;
  const { state, cause } = stream.status.value;
  const isDown = state === "down" || (state === "live" && connectionStatus.value !== "live");
  const notice =
    state === "ended"
      ? `The agent has ended: ${cause}. This is its last screen.`
      : isDown
        ? `${capitalizeText(cause ?? "Oko is not answering")}. Reconnecting; keys are dropped until then.`
        : stream.hasDroppedInput.value && "Some keys were not sent. They will not be sent later.";
  return (
    <>
      <div class="terminal-notice" role="status">
        {notice && (
          <p class={state === "ended" ? "plain" : "warn"}>
            <CodeSpans text={notice} />
          </p>
        )}
      </div>
      <p class="terminal-status">
        <span class={`state ${requestedSize.value ? "good" : "plain"} ${state === "live" ? "" : "ended"}`}>
          {state === "ended"
            ? "Ended"
            : state !== "live"
              ? "Connecting"
              : requestedSize.value
                ? "Attached"
                : "Viewing"}
        </span>
        <span>{screenSize.value?.join("×")}</span>
        {state === "live" && !isReadOnly.value && (
          <span class="wide">
            {requestedSize.value ? (
              <>
                <kbd>Ctrl+\</kbd> leaves
              </>
            ) : (
              "Type in it to attach"
            )}
          </span>
        )}
      </p>
    </>
  );
}

function KeyRow({ controller }: ControllerProps) {
  return (
    <fieldset class="terminal-keys" aria-label="Press a key">
      {Object.entries(NAMED_KEYS).map(([name, keys]) => (
        <BarButton key={name} onPress={() => controller.pressKeys(keys)}>
          {name}
        </BarButton>
      ))}
      {ARROW_KEYS.map(([name, letter, Icon]) => (
        <BarButton key={name} title={name} onPress={() => controller.pressArrowKey(letter)}>
          <Icon />
        </BarButton>
      ))}
      <BarButton onPress={() => controller.pressKeys("\r")}>Enter</BarButton>
    </fieldset>
  );
}

/** A press leaves the focus in the terminal, so a soft keyboard stays open. Otherwise the pane gains it. */
function BarButton(props: { children: ComponentChildren; title?: string; onPress: () => void }) {
  function handleClick({ currentTarget }: TargetedMouseEvent<HTMLButtonElement>) {
    if (!document.activeElement?.closest(".terminal-pane")) currentTarget.focus();
    props.onPress();
  }
  return (
    <button
      type="button"
      class="button small"
      title={props.title}
      onMouseDown={(event) => event.preventDefault()}
      onClick={handleClick}
    >
      {props.children}
    </button>
  );
}
