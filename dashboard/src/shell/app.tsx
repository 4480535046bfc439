// The page: the sidebar, the connection's banner, and the view that the route selects.

import { TriangleAlert } from "lucide-preact";
import { useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { SignedOutScreen } from "../auth/signed-out.tsx";
import { Dialogs } from "../components/dialogs.tsx";
import { ErrorMessage } from "../components/layout.tsx";
import { CodeSpans } from "../components/text.tsx";
import { Toasts } from "../components/toasts.tsx";
import {
  type ConnectionStatus,
  connectionStatus,
  getLastFrameAt,
  snapshotCount,
} from "../feed/connection.ts";
import { formatTime } from "../lib/format.ts";
import { getView } from "./pages.ts";
import { route } from "./router.ts";
import { Sidebar } from "./sidebar.tsx";

const STALE_REASONS: Partial<Record<ConnectionStatus, string>> = {
  silent: "Oko is not answering.",
  down: "Oko is not reachable; your agents keep running. This page reconnects by itself, and `oko up` starts the service. After a reboot, sign in again.",
};

let hasShownView = false;

export function App() {
  if (connectionStatus.value === "refused") return <SignedOutScreen />;
  const staleReason = STALE_REASONS[connectionStatus.value];
  const { page, id } = route.value;
  return (
    <>
      <button type="button" class="button skip" onClick={() => document.querySelector("main")?.focus()}>
        Skip to the content
      </button>
      <Sidebar />
      <div class={staleReason ? "content stale" : "content"}>
        {staleReason && <StaleBanner reason={staleReason} />}
        <Main key={`${page}/${id}`} />
      </div>
      <Dialogs />
      <Toasts />
    </>
  );
}

/** Its key is the page and the id, so a view keeps its state when only the query changes. */
function Main() {
  const main = useRef<HTMLElement>(null);
  const [error] = useErrorBoundary((error) => console.error(error));
  useLayoutEffect(() => {
    if (hasShownView && !main.current?.contains(document.activeElement))
      main.current?.focus({ preventScroll: true });
    hasShownView = true;
  }, []);
  const View = getView(route.value.page);
  return (
    <main ref={main} tabIndex={-1}>
      {error ? (
        <ErrorMessage text={`This view failed: ${error}`} />
      ) : (
        snapshotCount.value > 0 && <View {...route.value} />
      )}
    </main>
  );
}

function StaleBanner({ reason }: { reason: string }) {
  const lastFrameAt = getLastFrameAt();
  return (
    <div class="banner" role="alert">
      <TriangleAlert />
      <p>
        {lastFrameAt && <strong>Stale since {formatTime(lastFrameAt)}. </strong>}
        <CodeSpans text={reason} />
      </p>
    </div>
  );
}
