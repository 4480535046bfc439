// What the feed sends, by `type`. docs/api.md describes each frame.

import type * as api from "./api.ts";

type Removal<Key extends string> = Record<Key, string> & { gone: true };

export type Frames = {
  snapshot: api.Snapshot;
  agent: (api.Agent & { key: string }) | Removal<"key">;
  attention: api.Ranking;
  inbox: api.InboxItem | Removal<"id">;
  work: api.WorkRow | Removal<"key">;
  host: api.HostLink | Removal<"name">;
  role: api.Role | { session: string; role: null };
  delivery: api.DeliveryRecord;
  defect: api.Defect;
  instruction: api.Instruction;
  messages: api.Messages;
};

export type FrameType = keyof Frames;
