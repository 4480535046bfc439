// A single-use QR code, which is shown until a device has used it or it has expired.

import { useState } from "preact/hooks";
import { ActionButton, CopyableCommand } from "../../components/buttons.tsx";
import type { DeviceView, Pairing } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { clock } from "../../feed/store.ts";

type IssuedPairing = Pairing & { expiresAt: number; knownIds: string[] };

export function PairingSection({ publicUrl, devices }: { publicUrl: string; devices: DeviceView[] }) {
  const [pairing, setPairing] = useState<IssuedPairing | null>(null);
  const issuePairing = (readOnly: boolean) => async () => {
    const reply = await callMethod("devices.pair", { readOnly });
    const knownIds = devices.map(({ id }) => id);
    setPairing({ ...reply, expiresAt: Date.now() + reply.seconds * 1000, knownIds });
  };
  const newDevice = pairing && devices.find(({ id, paired }) => paired && !pairing.knownIds.includes(id));
  if (newDevice) setPairing(null);
  return (
    <div class="stack">
      <p class="muted prose">
        A phone signs in at <strong>{publicUrl}</strong>. It then acts as you, unless it is read-only.
      </p>
      <div class="actions">
        <ActionButton variant="primary" action={issuePairing(false)}>
          Show a code
        </ActionButton>
        <ActionButton action={issuePairing(true)}>Show a read-only code</ActionButton>
      </div>
      {pairing && !newDevice && <PairingCode pairing={pairing} />}
    </div>
  );
}

function PairingCode({ pairing }: { pairing: IssuedPairing }) {
  const remainingSeconds = Math.min(Math.ceil((pairing.expiresAt - clock.value) / 1000), pairing.seconds);
  if (remainingSeconds <= 0) return <p role="status">The code has expired.</p>;
  const size = pairing.qr.length;
  const path = pairing.qr
    .flatMap((row, y) =>
      [...row.matchAll(/1+/g)].map(({ index, 0: run }) => `M${index} ${y + 0.5}h${run.length}`),
    )
    .join("");
  return (
    <div class="pairing-code">
      <svg role="img" aria-label="The QR code of the pairing link" viewBox={`0 0 ${size} ${size}`}>
        <path d={path} />
      </svg>
      <div class="stack">
        <p>
          Scan this {pairing.readOnly && "read-only "}code, or open its link. It works once, for another{" "}
          {remainingSeconds} s.
        </p>
        <CopyableCommand command={pairing.url} />
      </div>
    </div>
  );
}
