// The end of the log of a worktree's last set-up, check or teardown.

import { AnsiText } from "../../components/ansi.tsx";
import type { GetLogResponse } from "../../feed/api.ts";
import { useQuery } from "../../feed/hooks.ts";
import { revealControls } from "../../lib/controls.ts";

const POLL_INTERVAL_MS = 300;
const TAIL_BYTES = 64 << 10; // as `_LOG_PAGE_BYTES` in oko/service/handlers/work_checks.py

/** A host's escape sequences would arrive as escaped text, so its log is read without them. */
export const useCommandLog = (id: string | null, host: string | null, isRunning: boolean) =>
  useQuery("work.log", id === null ? null : { id, raw: !host }, {
    intervalMs: isRunning ? POLL_INTERVAL_MS : undefined,
  });

export function CommandLog({ log }: { log: GetLogResponse }) {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard scrolls it
    <section class="command-log" aria-label="Output" tabIndex={0}>
      <pre>
        <span class="muted">$ {revealControls(log.run?.command ?? "")}</span>
        {log.offset > TAIL_BYTES && <span class="muted">{`\nThe earlier output is in ${log.path}`}</span>}
        {"\n"}
        <AnsiText text={log.text} />
      </pre>
    </section>
  );
}
