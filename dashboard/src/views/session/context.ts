// What the rows of a thread share.

import { createContext } from "preact";
import { useContext, useState } from "preact/hooks";
import { DisconnectedError, queryMethod } from "../../feed/connection.ts";
import { type Lookup, ThreadStore } from "./store.ts";

export type Thread = {
  /** The session's id, which is `ID@HOST` on a host. */
  id: string;
  host: string | null;
  /** The sub-agent's id, or null for the main thread. */
  agent: string | null;
  store: ThreadStore;
  /** The nested threads that were unfolded, by sub-agent. */
  children: Map<string, Thread>;
};

export const ThreadContext = createContext(null as unknown as Thread);

export function createThread(id: string, agent: string | null, lookup: Lookup | null = null): Thread {
  const fetchPage = (params: object) =>
    queryMethod("sessions.page", { id, agent, ...params }).catch((error) => {
      if (error instanceof DisconnectedError) return null;
      throw error;
    });
  const host = id.match(/@([^@]+)$/)?.[1] ?? null;
  return { id, host, agent, store: new ThreadStore(fetchPage, lookup), children: new Map() };
}

/** A boolean that the thread stores under `key`. It is `defaultValue` until the reader sets it. */
export function useToggle(key: string, defaultValue = false) {
  const { toggles } = useContext(ThreadContext).store;
  const [, setRenderCount] = useState(0);
  function setValue(value: boolean) {
    toggles.set(key, value);
    setRenderCount((count) => count + 1);
  }
  return [toggles.get(key) ?? defaultValue, setValue] as const;
}
