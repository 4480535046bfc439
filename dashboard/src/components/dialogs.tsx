// Modal dialogs. One belongs to the page and not to a row, so it outlives the row that opened it.

import { signal } from "@preact/signals";
import type { ComponentChildren, TargetedSubmitEvent } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { handleSubmitKey } from "../lib/keys.ts";
import { getStoredSignal } from "../lib/storage.ts";
import { Button } from "./buttons.tsx";
import { ErrorMessage } from "./layout.tsx";
import { CodeSpans } from "./text.tsx";

type DialogState = { id: number; title: string; renderBody: (close: () => void) => ComponentChildren };

const EMPTY_DRAFT: Record<string, string> = {};

const openDialogs = signal<DialogState[]>([]);
let lastDialogId = 0;

export function openDialog(title: string, renderBody: DialogState["renderBody"]) {
  openDialogs.value = [...openDialogs.value, { id: ++lastDialogId, title, renderBody }];
}

export function Dialogs() {
  return openDialogs.value.map((dialog) => <Dialog key={dialog.id} {...dialog} />);
}

function Dialog({ id, title, renderBody }: DialogState) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const removeDialog = () => {
    openDialogs.value = openDialogs.value.filter((other) => other.id !== id);
  };
  return (
    <dialog ref={dialog} aria-label={title} onClose={removeDialog}>
      <h2>{title}</h2>
      {renderBody(() => dialog.current?.close())}
    </dialog>
  );
}

export type FormField = {
  name: string;
  label: string;
  isRequired?: boolean;
  isMultiline?: boolean;
  placeholder?: string;
  defaultValue?: string;
};

export type FormOptions = {
  title: string;
  help?: string;
  fields?: FormField[];
  confirmLabel: string;
  isDestructive?: boolean;
  /** Receives the fields that are not blank. A refusal is shown in the form, which keeps its input. */
  onSubmit: (values: Record<string, string | undefined>) => Promise<unknown>;
};

export function openFormDialog(options: FormOptions) {
  openDialog(options.title, (close) => <DialogForm {...options} close={close} />);
}

function DialogForm({ help, fields = [], close, ...props }: FormOptions & { close: () => void }) {
  const [errorMessage, setErrorMessage] = useState<string | null>(null);
  const [isSubmitting, setIsSubmitting] = useState(false);
  const draft = getStoredSignal(`form ${props.title}`, EMPTY_DRAFT);

  /** Escape and a reload keep the draft. */
  function discardAndClose() {
    close();
    draft.value = EMPTY_DRAFT;
  }

  async function submitForm(event: TargetedSubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    if (isSubmitting) return;
    const entries = [...new FormData(event.currentTarget)] as [string, string][];
    setIsSubmitting(true);
    await props
      .onSubmit(Object.fromEntries(entries.filter(([, value]) => value.trim())))
      .then(discardAndClose, (error) => setErrorMessage(error.message));
    setIsSubmitting(false);
  }
  return (
    <form class="stack" onSubmit={submitForm} onKeyDown={handleSubmitKey}>
      {help && (
        <p class="muted">
          <CodeSpans text={help} />
        </p>
      )}
      {fields.map(({ defaultValue = "", ...field }) => (
        <Field
          key={field.name}
          {...field}
          value={draft.value[field.name] ?? defaultValue}
          onEdit={(value) => {
            draft.value = { ...draft.value, [field.name]: value };
          }}
        />
      ))}
      <ErrorMessage text={errorMessage} />
      <div class="actions end">
        <Button onClick={discardAndClose}>Cancel</Button>
        <button
          type="submit"
          class={`button ${props.isDestructive ? "danger" : "primary"}`}
          aria-busy={isSubmitting}
        >
          {props.confirmLabel}
        </button>
      </div>
    </form>
  );
}

type FieldProps = FormField & { value: string; onEdit: (value: string) => void };

function Field({ label, isRequired, isMultiline, onEdit, ...attributes }: FieldProps) {
  const onInput = ({ currentTarget }: { currentTarget: { value: string } }) => onEdit(currentTarget.value);
  const inputProps = { ...attributes, required: isRequired, autocomplete: "off", onInput };
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: the control is in the conditional expression
    <label class="field">
      <span>
        {label}
        {!isRequired && <span class="muted"> (optional)</span>}
      </span>
      {isMultiline ? <textarea {...inputProps} /> : <input {...inputProps} />}
    </label>
  );
}
