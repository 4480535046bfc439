// The records from which a composer's defaults and a team's results follow. The page stores neither.

import { useCallback } from "preact/hooks";
import type { Defect, DeliveryRecord } from "../../feed/api.ts";
import { queryMethod } from "../../feed/connection.ts";
import { useLiveRecords } from "../../feed/hooks.ts";
import { sortNewestFirst } from "../../lib/format.ts";
import { NEW_DEFECT } from "./draft.ts";

const DELIVERIES_PER_TARGET = 10;

const loadOpenDefects = async () => (await queryMethod("defects.list", { state: "open" })).defects;

export const useOpenDefects = () =>
  useLiveRecords("defect", loadOpenDefects)?.filter(({ state }) => state === "open") ?? null;

/** Returns the recent messages to `targets`, newest first; null while they load. */
export function useDeliveries(targets: string[]) {
  const serializedTargets = JSON.stringify(targets.toSorted());
  const loadDeliveries = useCallback(async () => {
    const requests = (JSON.parse(serializedTargets) as string[]).map((id) =>
      queryMethod("sessions.deliveries", { id, limit: DELIVERIES_PER_TARGET }),
    );
    // An unreachable host hides only its own executors' messages.
    const results = await Promise.allSettled(requests);
    return results.flatMap((result) => (result.status === "fulfilled" ? result.value.deliveries : []));
  }, [serializedTargets]);
  const records = useLiveRecords("delivery", loadDeliveries);
  const targetSet = new Set(targets);
  return records && sortNewestFirst(records.filter((record) => targetSet.has(getTarget(record))));
}

export const getTarget = (record: DeliveryRecord) => record.target ?? record.terminal ?? "";

/** A follow-up is about the defect of the latest message, while that is open. */
export function findDefaultDefect(deliveries: DeliveryRecord[], openDefects: Defect[]) {
  const openIds = new Set(openDefects.map(({ id }) => id));
  return deliveries.find(({ defect }) => defect && openIds.has(defect))?.defect ?? NEW_DEFECT;
}
