// A dialog's whole request, above the buttons that answer it.

import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { isReadOnly } from "../../auth/credentials.ts";
import { ActionButton, Button } from "../../components/buttons.tsx";
import { returnFocusToCard } from "../../components/guard.tsx";
import { getAgentKey } from "../../feed/store.ts";
import { isSubmitKey } from "../../lib/keys.ts";
import { buildHref } from "../../lib/routes.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import { LazyMarkdown, RequestText } from "./agent-text.tsx";
import { type DialogProps, sendAnswer } from "./answers.ts";
import { Questions } from "./questions.tsx";

const ALLOW_LABELS: Record<string, [label: string, pastTenseVerb: string]> = {
  plan: ["Approve", "Approved"],
  startup: ["Confirm", "Confirmed"],
};

export function DialogRequest(props: DialogProps) {
  const { item, dialog } = props;
  const canAnswer = dialog.answerable && !item.quiet && !isReadOnly.value;
  const hasQuestions = canAnswer && dialog.questions.length > 0;
  // Memoized, since a diff may have thousands of lines.
  const request = useMemo(
    () =>
      item.kind === "plan" ? (
        <div class="request-plan">
          <LazyMarkdown text={dialog.request.replace(/^ExitPlanMode: /, "")} />
        </div>
      ) : (
        <RequestText text={dialog.request} />
      ),
    [item.kind, dialog.request],
  );
  const note = item.detail.startsWith(dialog.request) && item.detail.slice(dialog.request.length).trim();
  return (
    <>
      {hasQuestions ? <Questions {...props} /> : request}
      {note && <p class="note">{note}</p>}
      {canAnswer && !hasQuestions && <DecisionButtons {...props} />}
      {!dialog.answerable && item.terminal && (
        <div class="actions">
          <TerminalLink agentKey={getAgentKey(item)} />
          <span class="note">Oko cannot answer this request. Answer it in the terminal.</span>
        </div>
      )}
    </>
  );
}

export function TerminalLink({ agentKey }: { agentKey: string }) {
  return (
    <a class="button" href={buildHref(["agent", agentKey], { tab: "terminal" })}>
      Open the terminal
    </a>
  );
}

function DecisionButtons(props: DialogProps) {
  const { item } = props;
  const reason = getStoredSignal<string | null>(`reason ${item.id}`, null); // null while its field is closed
  const [allowLabel, allowVerb] = ALLOW_LABELS[item.kind] ?? ["Allow once", "Allowed once"];
  const form = useRef<HTMLDivElement>(null);
  const shouldFocusField = useRef(false);
  useLayoutEffect(() => {
    if (shouldFocusField.current) form.current?.querySelector("textarea")?.focus();
    shouldFocusField.current = false;
  });

  function openField() {
    shouldFocusField.current = true;
    reason.value = "";
  }

  function closeField() {
    form.current?.closest<HTMLElement>(".guarded-card")?.focus();
    reason.value = null;
  }

  async function denyRequest() {
    const result = await sendAnswer(props, "Denied", {
      decision: "deny",
      text: reason.value?.trim() || null,
    });
    if (reason.value !== null) returnFocusToCard(form.current);
    reason.value = null;
    return result;
  }

  function handleKey(event: KeyboardEvent) {
    if (isSubmitKey(event)) form.current?.querySelector<HTMLElement>('[aria-keyshortcuts="D"]')?.click();
  }

  return (
    <div ref={form} class="decision must-be-seen">
      {reason.value !== null && (
        <textarea
          aria-label="Reason"
          aria-keyshortcuts="Shift+D"
          placeholder="Tell it why, or what to do instead"
          rows={2}
          value={reason.value}
          onInput={({ currentTarget }) => {
            reason.value = currentTarget.value;
          }}
          onKeyDown={handleKey}
        />
      )}
      <div class="actions">
        <ActionButton
          variant="primary"
          shortcut="A"
          action={() => sendAnswer(props, allowVerb, { decision: "allow" })}
        >
          {allowLabel}
        </ActionButton>
        <ActionButton shortcut="D" action={denyRequest}>
          {reason.value?.trim() ? "Deny with this reason" : "Deny"}
        </ActionButton>
        {item.kind !== "startup" && reason.value === null && (
          <Button shortcut="Shift+D" onClick={openField}>
            Give a reason…
          </Button>
        )}
        {reason.value !== null && <Button onClick={closeField}>Cancel</Button>}
      </div>
    </div>
  );
}
