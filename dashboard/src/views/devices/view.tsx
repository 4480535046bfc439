// The browsers and phones that are signed in, and pairing another.

import "./devices.css";
import { Eye, Smartphone } from "lucide-preact";
import { getCredential, isPaired, isReadOnly } from "../../auth/credentials.ts";
import { Button } from "../../components/buttons.tsx";
import { openFormDialog } from "../../components/dialogs.tsx";
import { EmptyState, Page, QueryResult, Section } from "../../components/layout.tsx";
import { CodeSpans, Pill, Timestamp } from "../../components/text.tsx";
import type { DeviceView } from "../../feed/api.ts";
import { callMethod } from "../../feed/connection.ts";
import { useQuery } from "../../feed/hooks.ts";
import { PairingSection } from "./pairing.tsx";

const REFRESH_INTERVAL_MS = 1000;

export function DevicesView() {
  const query = useQuery("devices.list", isReadOnly.value ? null : {}, { intervalMs: REFRESH_INTERVAL_MS });
  if (isReadOnly.value) {
    return (
      <Page title="Devices">
        <EmptyState
          icon={Eye}
          title="This device is read-only"
          help="It cannot act, or see the other devices. To let it act, pair it again."
          command="oko dashboard --pair"
        />
      </Page>
    );
  }
  return (
    <Page title="Devices" subtitle="The browsers that are signed in to this dashboard.">
      <QueryResult query={query}>
        {({ devices, publicUrl, problem }) => (
          <>
            <ul class="card records" aria-label="Devices">
              {devices.map((device) => (
                <DeviceRow key={device.id} device={device} onRevoked={query.refresh} />
              ))}
            </ul>
            <Section title="Pair a phone">
              <div class="card padded">
                {publicUrl && !isPaired ? (
                  <PairingSection publicUrl={publicUrl} devices={devices} />
                ) : (
                  <PairingHint problem={problem} />
                )}
              </div>
            </Section>
          </>
        )}
      </QueryResult>
    </Page>
  );
}

function PairingHint({ problem }: { problem: string | null }) {
  const text = isPaired
    ? "A paired device cannot pair another. Run `oko dashboard --pair` on Oko's machine."
    : (problem ??
      "Set `publicUrl` in `~/.oko/config.toml` to the HTTPS origin of your own tunnel or proxy. " +
        "`docs/phone.md` has the steps.");
  return (
    <p class="pairing-hint muted">
      <Smartphone />
      <span>
        <CodeSpans text={text} />
      </span>
    </p>
  );
}

function DeviceRow({ device, onRevoked }: { device: DeviceView; onRevoked: () => void }) {
  const isCurrent = device.id === getCredential()?.id;
  const confirmRevocation = () =>
    openFormDialog({
      title: `Revoke ${device.name}?`,
      help: `${isCurrent ? "This browser" : `Device \`${device.id}\``} is signed out at once.`,
      confirmLabel: "Revoke",
      isDestructive: true,
      onSubmit: () => callMethod("devices.revoke", { ids: [device.id] }).then(onRevoked),
    });
  return (
    <li class="device-row">
      <div class="record-head">
        <strong>{device.name}</strong>
        {isCurrent && <Pill status="this device" tone="info" />}
        {device.paired && <Pill status="paired" />}
        {device.readOnly && <Pill status="read-only" />}
        {device.connected && <Pill status="connected" tone="good" />}
      </div>
      <p class="note">
        <span class="mono">{device.id}</span> · signed in <Timestamp at={device.signedInAt} />
        {!device.connected && (
          <>
            {" "}
            · last seen <Timestamp at={device.lastSeenAt} />
          </>
        )}
      </p>
      <Button variant="small" onClick={confirmRevocation}>
        Revoke<span class="visually-hidden"> {`${device.name}, ${device.id}`}</span>
      </Button>
    </li>
  );
}
