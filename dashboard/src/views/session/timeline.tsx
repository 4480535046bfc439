// A histogram of a thread's activity. A bar scrolls to its first entry.

import { useContext, useEffect } from "preact/hooks";
import type { TimelineBucket } from "../../feed/api.ts";
import { useQuery } from "../../feed/hooks.ts";
import { formatCount, formatDuration, formatTime } from "../../lib/format.ts";
import { ThreadContext } from "./context.ts";

const EVENT_LABELS = { failed: "failures", received: "messages to it", said: "answers", called: "calls" };
const EVENT_TYPES = Object.keys(EVENT_LABELS) as Array<keyof typeof EVENT_LABELS>;
const REFRESH_DELAY_MS = 2000;

const countEvents = (span: TimelineBucket) => EVENT_TYPES.reduce((sum, type) => sum + span[type], 0);

export function Timeline({ total }: { total: number }) {
  const { id, agent, store } = useContext(ThreadContext);
  const params = { id, agent, spans: innerWidth <= 720 ? 12 : 32 };
  const { value: timeline, refresh } = useQuery("sessions.timeline", params, { delayMs: REFRESH_DELAY_MS });
  useEffect(() => store.changeCount.subscribe((count) => count > 0 && refresh()), [store, refresh]);
  const spans = timeline?.spans ?? [];
  const maxCount = Math.max(...spans.map(countEvents), 1);
  const lastSpan = spans.findLast((span) => span.first !== null);

  function renderBar(span: TimelineBucket, position: number) {
    const { first } = span;
    if (first === null) return <span key={position} class="timeline-bar" />;
    const types = EVENT_TYPES.filter((type) => span[type]);
    const label = `${formatTime(span.at)}. ${types.map((type) => `${EVENT_LABELS[type]}: ${span[type]}`).join(", ")}`;
    return (
      <button
        key={position}
        type="button"
        class="timeline-bar"
        title={label}
        aria-label={label}
        tabIndex={span === lastSpan ? 0 : -1}
        onClick={() => store.selectEntry(first)}
      >
        {types.map((type) => (
          <span key={type} class={type} style={{ height: `${(100 * span[type]) / maxCount}%` }} />
        ))}
      </button>
    );
  }

  return (
    <div class="timeline">
      <div class="timeline-bars" role="toolbar" aria-label="Activity timeline" onKeyDown={moveBarFocus}>
        {spans.map(renderBar)}
      </div>
      <div class="timeline-axis">
        <span>
          {timeline && spans[0] && `${formatTime(spans[0].at)}, ${formatDuration(timeline.seconds)} a bar`}
        </span>
        <span class="timeline-legend wide">
          {EVENT_TYPES.toReversed().map((type) => (
            <span key={type}>
              <i class={type} />
              {EVENT_LABELS[type]}
            </span>
          ))}
        </span>
        <span class="session-count">{formatCount(total, "entry", "entries")}</span>
      </div>
    </div>
  );
}

function moveBarFocus({ key, currentTarget, target }: KeyboardEvent) {
  const bars = [...(currentTarget as Element).querySelectorAll("button")];
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (offset) bars[bars.indexOf(target as HTMLButtonElement) + offset]?.focus();
}
