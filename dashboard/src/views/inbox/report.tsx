// The body of an item that is not a dialog: a finished turn, a death, an undelivered text, or a sign.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { isReadOnly } from "../../auth/credentials.ts";
import { ActionButton, Button, CopyableCommand } from "../../components/buttons.tsx";
import { returnFocusToCard } from "../../components/guard.tsx";
import { CodeSpans } from "../../components/text.tsx";
import type { Agent, InboxItem } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { useQuery } from "../../feed/hooks.ts";
import { getAgentName } from "../../feed/names.ts";
import { agents, getAgentKey, ranking, runsInTerminal } from "../../feed/store.ts";
import { buildHref } from "../../lib/routes.ts";
import { getStoredSignal } from "../../lib/storage.ts";
import { ResumeButton } from "../agent/resume.tsx";
import { AgentComposer } from "../send/composer.tsx";
import { LazyMarkdown, VerbatimText } from "./agent-text.tsx";
import { runCall } from "./calls.ts";
import { parseRetryCommand, splitDetail } from "./item-text.ts";
import { SignActions, SignEvidence } from "./sign.tsx";

const MAX_SEARCHED_ANSWERS = 20;

/** `list` is a preview, `page` is the opened item, and `agent` is above that agent's messages and composer. */
export type ItemPlacement = "list" | "page" | "agent";

type ReportProps = { item: InboxItem; placement: ItemPlacement };

export function Report({ item, placement }: ReportProps) {
  const key = getAgentKey(item);
  const { message, answer, verbatimText, paths = [], advice = "" } = splitDetail(item);
  const rankedAgent = item.sign ? ranking.value?.agents.find((ranked) => getAgentKey(ranked) === key) : null;
  const sign = rankedAgent?.signs.find((sign) => sign.sign === item.sign); // a host's is not ranked here
  const description = sign?.evidence ?? message;

  const agent = agents.value.get(key);
  const canReply =
    agent && runsInTerminal(agent) && !item.quiet && placement !== "agent" && !isReadOnly.value;
  const isReplying = getStoredSignal(`replying ${item.id}`, false);
  const [focusCount, setFocusCount] = useState(0);
  function openComposer() {
    isReplying.value = true;
    setFocusCount(focusCount + 1);
  }
  function closeComposer() {
    isReplying.value = false;
  }

  const replyButton = canReply && (
    <Button
      variant={item.kind === "finished" && !item.work && !isReplying.value ? "primary" : ""}
      shortcut="R"
      onClick={openComposer}
    >
      Reply
    </Button>
  );
  return (
    <>
      {description && <SignEvidence sign={item.sign} text={description} />}
      {answer && placement !== "agent" && <Answer item={item} start={answer} isOpen={placement === "page"} />}
      {verbatimText && <VerbatimText text={verbatimText} />}
      {item.evidence && !item.work && (
        <p class="note">
          <CodeSpans text={item.evidence} />
        </p>
      )}
      {placement === "page" && paths.length > 0 && <VerbatimText text={paths.join("\n")} />}
      {item.quiet ? null : item.sign ? (
        <SignActions
          agent={item}
          sign={
            sign ?? { sign: item.sign, action: advice, command: item.command, call: null, snoozedUntil: null }
          }
        >
          {replyButton}
        </SignActions>
      ) : (
        <div class="actions">
          {item.work && (
            <a class="button primary" href={buildHref(["work", item.work])}>
              Review {item.work}
            </a>
          )}
          {item.kind === "undelivered" && <RetryButton item={item} />}
          {placement !== "agent" && item.kind !== "undelivered" && (
            <ResumeButton agent={item} isPrimary={item.kind === "died"} />
          )}
          {replyButton}
          <ReadButton item={item} />
        </div>
      )}
      {canReply && isReplying.value && (
        <ReplyBox agent={agent} focusCount={focusCount} onSent={closeComposer} />
      )}
    </>
  );
}

/** An item holds only the start of a long answer. Once it is open, the transcript supplies the rest. */
function Answer({ item, start, isOpen }: { item: InboxItem; start: string; isOpen: boolean }) {
  const id = isOpen && start.endsWith("…") ? item.session : null;
  const query = useQuery(
    "sessions.messages",
    id ? { id, kinds: ["assistant"], last: MAX_SEARCHED_ANSWERS } : null,
  );
  const prefix = start.slice(0, -1).trim();
  const entry = query.value?.messages.findLast(
    ({ text, at }) => text.trim().startsWith(prefix) && (at ?? "") <= item.at,
  );
  return <LazyMarkdown text={entry?.text ?? start} />;
}

/** Takes the focus once its text field exists: an executor's appears after its defects have loaded. */
function ReplyBox({ agent, focusCount, onSent }: { agent: Agent; focusCount: number; onSent: () => void }) {
  const container = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (!focusCount || !container.current) return;
    const observer = new MutationObserver(focusField);
    function focusField() {
      const field = container.current?.querySelector("textarea");
      if (!field) return;
      observer.disconnect();
      field.focus();
    }
    observer.observe(container.current, { childList: true, subtree: true });
    focusField();
    return () => observer.disconnect();
  }, [focusCount]);
  return (
    <div ref={container}>
      <AgentComposer
        agent={agent}
        onSent={() => {
          returnFocusToCard(container.current);
          onSent();
        }}
      />
    </div>
  );
}

function RetryButton({ item }: { item: InboxItem }) {
  const retry = parseRetryCommand(item.command);
  if (!retry) return <CopyableCommand command={item.command} />;
  // The key of a host's agent may be unknown here, where its text failed.
  const id = item.host && !agents.value.has(getAgentKey(item)) ? getAgentName(item) : getAgentKey(item);
  const resendText = async () => {
    const targetId = retry.needsRestart ? (await callMethod("sessions.restart", { id })).id : id;
    const call = retry.needsResume
      ? { method: "sessions.resume", params: { id, ...retry.params } }
      : { method: "sessions.send", params: { id: targetId, submit: true, ...retry.params } };
    return runCall(call, "Sent again", getAgentName(item));
  };
  return (
    <ActionButton variant="primary" action={resendText}>
      {retry.needsResume || retry.needsRestart ? "Resume and send again" : "Send again"}
    </ActionButton>
  );
}

function ReadButton({ item }: { item: InboxItem }) {
  return (
    <ActionButton
      shortcut={item.read ? "U" : "E"}
      action={() => callMethod(item.read ? "inbox.unread" : "inbox.read", { ids: [item.id] })}
    >
      {item.read ? "Mark as unread" : "Mark as read"}
    </ActionButton>
  );
}
