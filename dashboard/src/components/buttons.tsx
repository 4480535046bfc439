// Buttons, and groups of them.

import { Copy } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { isReadOnly } from "../auth/credentials.ts";
import { capitalizeText } from "../lib/format.ts";
import { showError, showToast } from "./toasts.tsx";

type ButtonProps = {
  children: ComponentChildren;
  /** Space-separated: `primary`, `danger`, `small`, `quiet`. */
  variant?: string;
  title?: string;
  isDisabled?: boolean;
  /** As `aria-keyshortcuts`. It works while the focus is in the button's `GuardedCard`. */
  shortcut?: string;
};

/** An action's result. A string is shown in a toast. */
export type Action = () => Promise<unknown>;

export async function runAction(action: Action) {
  try {
    const result = await action();
    if (typeof result === "string") showToast(capitalizeText(result));
  } catch (error) {
    showError(error);
  }
}

/** It stays focusable while it is disabled or busy, so that a keyboard's focus is not lost. */
export function Button(props: ButtonProps & { onClick: (event: MouseEvent) => void; isBusy?: boolean }) {
  return (
    <button
      type="button"
      class={`button ${props.variant ?? ""}`}
      title={props.title}
      aria-disabled={props.isDisabled}
      aria-busy={props.isBusy}
      aria-keyshortcuts={props.shortcut}
      onClick={(event) => props.isDisabled || props.onClick(event)}
    >
      {props.children}
    </button>
  );
}

/** Runs one `action` at a time, ignores a double click's second click, and is absent on a read-only device. */
export function ActionButton({ action, ...props }: ButtonProps & { action: Action }) {
  const [isBusy, setIsBusy] = useState(false);
  const isRunning = useRef(false);
  async function handleClick({ detail: clickCount }: MouseEvent) {
    if (isRunning.current || clickCount > 1) return;
    isRunning.current = true;
    setIsBusy(true);
    await runAction(action);
    isRunning.current = false;
    setIsBusy(false);
  }
  return isReadOnly.value ? null : <Button {...props} isBusy={isBusy} onClick={handleClick} />;
}

/** Its content is absent on a read-only device. */
export function WritableOnly({ children }: { children: ComponentChildren }) {
  return isReadOnly.value ? null : children;
}

type ToggleGroupProps<Value extends string> = {
  label: string;
  options: Partial<Record<Value, ComponentChildren>>;
  selected: Value;
  onSelect: (value: Value) => void;
};

export function ToggleGroup<Value extends string>({
  label,
  options,
  selected,
  onSelect,
}: ToggleGroupProps<Value>) {
  return (
    <fieldset class="toggle-group" aria-label={label}>
      {(Object.keys(options) as Value[]).map((value) => (
        <button key={value} type="button" aria-pressed={value === selected} onClick={() => onSelect(value)}>
          {options[value]}
        </button>
      ))}
    </fieldset>
  );
}

export function CopyableCommand({ command }: { command: string }) {
  const copyCommand = () => runAction(() => navigator.clipboard.writeText(command).then(() => "Copied."));
  return (
    <div class="command">
      <code>{command}</code>
      <button
        type="button"
        class="icon-button"
        aria-label="Copy the command"
        title="Copy"
        onClick={copyCommand}
      >
        <Copy />
      </button>
    </div>
  );
}
