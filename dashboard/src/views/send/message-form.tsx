// The form for a message, to one agent or to many.

import { Send } from "lucide-preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { isReadOnly } from "../../auth/credentials.ts";
import { ignoreKeysIfTypingIn } from "../../components/guard.tsx";
import { ErrorMessage } from "../../components/layout.tsx";
import type { Defect } from "../../feed/api.ts";
import { truncateText } from "../../lib/format.ts";
import { handleSubmitKey } from "../../lib/keys.ts";
import { type Draft, getDraftState, NEW_DEFECT, removeSentText, type Timing } from "./draft.ts";
import "./composer.css";

const TIMING_LABELS: Record<Timing, string> = {
  after: "When its turn ends",
  now: "Now, in its running turn",
  redirect: "Now, as a redirect",
};

type MessageFormProps = {
  draftKey: string;
  label: string;
  submitLabel: string;
  /** Absent for a target that takes no defect. */
  defects?: { open: Defect[]; defaultId: string };
  /** If it throws, the draft stays. */
  sendDraft: (draft: Draft) => Promise<unknown>;
  onEdit?: () => void;
};

export function MessageForm({ draftKey, label, submitLabel, defects, sendDraft, onEdit }: MessageFormProps) {
  const { draft, status } = getDraftState(draftKey);
  const defect = defects ? (draft.value.defect ?? defects.defaultId) : null;
  const form = useRef<HTMLFormElement>(null);
  // It unmounts when its agent ends or changes session, possibly while a person types.
  useLayoutEffect(() => () => ignoreKeysIfTypingIn(form.current), []);

  function updateDraft(change: Partial<Draft>) {
    const followsDefault = change.text === "" && defect === defects?.defaultId;
    draft.value = { ...draft.value, defect: followsDefault ? null : defect, ...change };
    onEdit?.();
  }

  async function submitDraft(event: Event) {
    event.preventDefault();
    const sentDraft = { ...draft.value, defect };
    if (status.value.isSending || !sentDraft.text.trim()) return;
    status.value = { isSending: true, errorMessage: null };
    try {
      await sendDraft(sentDraft);
      draft.value = removeSentText(draft.value, sentDraft.text);
      status.value = { isSending: false, errorMessage: null };
    } catch (error) {
      status.value = { isSending: false, errorMessage: (error as Error).message };
    }
  }

  if (isReadOnly.value) return null;
  return (
    <form ref={form} class="composer" aria-label={label} onSubmit={submitDraft} onKeyDown={handleSubmitKey}>
      <ErrorMessage text={status.value.errorMessage} />
      <div class="composer-box">
        <textarea
          aria-label={label}
          placeholder={`${label}…`}
          value={draft.value.text}
          onInput={({ currentTarget }) => updateDraft({ text: currentTarget.value })}
        />
        <div class="composer-options">
          {defects && defect && (
            <DefectSelect
              openDefects={defects.open}
              selected={defect}
              onSelect={(defect) => updateDraft({ defect })}
            />
          )}
          <select
            aria-label="When a busy agent gets it"
            value={draft.value.timing}
            onChange={({ currentTarget }) => updateDraft({ timing: currentTarget.value as Timing })}
          >
            {Object.entries(TIMING_LABELS).map(([timing, timingLabel]) => (
              <option key={timing} value={timing}>
                {timingLabel}
              </option>
            ))}
          </select>
          <button type="submit" class="button primary" aria-busy={status.value.isSending} title="Ctrl+Enter">
            <Send />
            {submitLabel}
          </button>
        </div>
      </div>
    </form>
  );
}

type DefectSelectProps = { openDefects: Defect[]; selected: string; onSelect: (id: string) => void };

/** A defect that is no longer open stays selected, so that the draft never moves to another by itself. */
function DefectSelect({ openDefects, selected, onSelect }: DefectSelectProps) {
  const isListed = selected === NEW_DEFECT || openDefects.some(({ id }) => id === selected);
  return (
    <select
      aria-label="Defect"
      value={selected}
      onChange={({ currentTarget }) => onSelect(currentTarget.value)}
    >
      <option value={NEW_DEFECT}>As a new defect</option>
      {!isListed && <option value={selected}>{selected} (not open)</option>}
      {openDefects.map(({ id, title }) => (
        <option key={id} value={id}>
          {id}: {truncateText(title, 60)}
        </option>
      ))}
    </select>
  );
}
