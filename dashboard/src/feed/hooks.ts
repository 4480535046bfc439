// Hooks that tie a query, a listener or a subscription to a component's lifetime.

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { coalesceCalls } from "../lib/coalesce.ts";
import type { SubscriptionKind } from "./api.ts";
import {
  addFrameListener,
  DisconnectedError,
  type Method,
  type Params,
  queryMethod,
  type Result,
  snapshotCount,
} from "./connection.ts";
import type { Frames, FrameType } from "./frames.ts";

export type Query<Value> = { value: Value | null; error: string | null; refresh: () => void };

type QueryOptions = {
  /** The frames after which it runs again. */
  after?: FrameType[];
  /** For a result that changes with no frame. A hidden page skips these runs. */
  intervalMs?: number;
  /** The minimum time between two runs. */
  delayMs?: number;
};

/** Returns a method's result, and runs it again after a reconnection. Null `params` skip the request. */
export function useQuery<M extends Method>(
  method: M,
  params: Params<M> | null,
  { after = [], intervalMs, delayMs = 150 }: QueryOptions = {},
): Query<Result<M>> {
  const [, setRunCount] = useState(0);
  const serializedParams = JSON.stringify(params);
  // One object for each request, so that a late reply never shows under other parameters.
  const query = useMemo(() => {
    const requestParams = JSON.parse(serializedParams);
    const newQuery: Query<Result<M>> = {
      value: null,
      error: null,
      refresh: coalesceCalls(delayMs, runQuery),
    };
    async function runQuery() {
      if (requestParams === null) return;
      try {
        newQuery.value = await queryMethod(method, requestParams);
        newQuery.error = null;
      } catch (error) {
        if (!(error instanceof DisconnectedError)) newQuery.error = (error as Error).message;
      }
      setRunCount((count) => count + 1);
    }
    return newQuery;
  }, [method, serializedParams, delayMs]);

  const serializedTypes = after.join();
  // Not `useEffect`, which would delay the request until after a paint.
  useLayoutEffect(() => {
    const frameTypes = ["snapshot", ...serializedTypes.split(",").filter(Boolean)] as FrameType[];
    const removeFunctions = frameTypes.map((type) => addFrameListener(type, query.refresh));
    const timer = intervalMs && setInterval(() => document.hidden || query.refresh(), intervalMs);
    query.refresh();
    return () => {
      clearInterval(timer);
      for (const removeListener of removeFunctions) removeListener();
    };
  }, [query, serializedTypes, intervalMs]);

  return { ...query };
}

export function useFrames<T extends FrameType>(type: T, listener: (frame: Frames[T]) => void) {
  const latestListener = useRef(listener);
  latestListener.current = listener;
  useEffect(() => addFrameListener(type, (frame) => latestListener.current(frame)), [type]);
}

/** `onSubscribed` runs each time that the subscription becomes active, or with the error if it failed. */
export function useSubscription(
  id: string | null,
  to: SubscriptionKind,
  onSubscribed: (error?: Error) => void,
) {
  const latestCallback = useRef(onSubscribed);
  latestCallback.current = onSubscribed;
  useEffect(() => {
    if (id === null) return;
    let isMounted = true;
    const notify = (error?: Error) => isMounted && latestCallback.current(error);
    const stopResubscribing = snapshotCount.subscribe(() => {
      queryMethod("feed.subscribe", { id, to }).then(() => notify(), notify);
    });
    return () => {
      isMounted = false;
      stopResubscribing();
      queryMethod("feed.unsubscribe", { id, to }).catch(() => {});
    };
  }, [id, to]);
}

type RecordFrameType = "defect" | "delivery" | "instruction";

/** Returns the records that `load` finds, joined with each later frame of `type`; null until then. */
export function useLiveRecords<T extends RecordFrameType>(type: T, load: () => Promise<Frames[T][]>) {
  const [records, setRecords] = useState<Frames[T][] | null>(null);
  useEffect(() => {
    let isMounted = true;
    let loadedRecords: Frames[T][] | null = null;
    const framesById = new Map<string, Frames[T]>();
    function publishRecords() {
      if (!isMounted || !loadedRecords) return;
      const unchangedRecords = loadedRecords.filter(({ id }) => !framesById.has(id));
      setRecords([...unchangedRecords, ...framesById.values()]);
    }
    const removeListener = addFrameListener(type, (frame) => {
      framesById.set(frame.id, frame);
      publishRecords();
    });
    const stopReloading = snapshotCount.subscribe(async () => {
      framesById.clear();
      loadedRecords = await load().catch(() => loadedRecords ?? []);
      publishRecords();
    });
    return () => {
      isMounted = false;
      removeListener();
      stopReloading();
    };
  }, [type, load]);
  return records;
}
