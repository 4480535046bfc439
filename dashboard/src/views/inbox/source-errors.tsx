// Names what could hide an item: an unreadable source, an unreachable host, a failing `notify` command.

import { computed } from "@preact/signals";
import { ErrorMessage, ReadErrors } from "../../components/layout.tsx";
import { useQuery } from "../../feed/hooks.ts";
import { hosts, ranking } from "../../feed/store.ts";

const REFRESH_INTERVAL_MS = 10_000;

const readErrors = computed(() => [
  ...(ranking.value?.unread ?? []),
  ...(ranking.value?.activityUnread ?? []),
]);
const unreachableHosts = computed(() => [...hosts.value.values()].filter((host) => !host.connected));

export const hasUnreadSources = computed(() => readErrors.value.length + unreachableHosts.value.length > 0);

export function SourceErrors() {
  const notices = useQuery("sessions.notices", {}, { intervalMs: REFRESH_INTERVAL_MS });
  // With no ranking, only the list says why there is none.
  const list = useQuery("inbox.list", ranking.value ? null : {});
  return (
    <>
      {unreachableHosts.value.map(({ name, cause }) => (
        <ErrorMessage key={name} text={`${name} is not connected${cause ? `: ${cause}` : "."}`} />
      ))}
      <ErrorMessage text={notices.value?.failure} />
      <ReadErrors errors={list.value?.errors ?? readErrors.value} />
    </>
  );
}
