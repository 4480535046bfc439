// Runs a search on this machine and its hosts.

import { useEffect, useState } from "preact/hooks";
import type { SearchResults } from "../../feed/api.ts";
import { DisconnectedError, type Params, queryMethod, snapshotCount } from "../../feed/connection.ts";
import { hosts } from "../../feed/store.ts";

const INDEXING_RETRY_MS = 1000;

type SearchState = { results: SearchResults | null; error: string | null };

/** The previous results stay until the next arrive. A slow host does not delay this machine's. */
export function useSearch(params: Params<"sessions.search"> | null) {
  const [state, setState] = useState<SearchState>({ results: null, error: null });
  const serializedParams = JSON.stringify(params);
  const connectionCount = snapshotCount.value;
  useEffect(() => {
    const requestParams = JSON.parse(serializedParams);
    if (requestParams === null) return setState({ results: null, error: null });
    let isCurrent = true;
    let hasAllMachines = false;
    let timer: ReturnType<typeof setTimeout> | undefined;
    if (hosts.peek().size) runSearch(true);
    runSearch(false);
    async function runSearch(local: boolean) {
      try {
        const results = await queryMethod("sessions.search", { ...requestParams, local, titles: true });
        if (!isCurrent || (local && hasAllMachines)) return;
        hasAllMachines ||= !local;
        setState({ results, error: null });
        if (results.indexing && !local) timer = setTimeout(() => runSearch(false), INDEXING_RETRY_MS);
      } catch (error) {
        if (isCurrent && !(error instanceof DisconnectedError))
          setState({ results: null, error: (error as Error).message });
      }
    }
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [serializedParams, connectionCount]);
  return state;
}
