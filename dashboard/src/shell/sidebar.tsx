// The navigation and the settings: a sidebar, or at phone width a header and a tab bar.

import { Contrast, Ellipsis, Keyboard } from "lucide-preact";
import { MenuButton } from "../components/menu.tsx";
import { connectionStatus } from "../feed/connection.ts";
import { pendingItemCount } from "../feed/store.ts";
import iconUrl from "../icon.svg";
import { buildHref } from "../lib/routes.ts";
import { NotificationToggle } from "./notifications.tsx";
import { getNavPage, NAV_ITEMS } from "./pages.ts";
import { route } from "./router.ts";
import { showShortcuts } from "./shortcuts.tsx";
import { THEME_LABELS, theme } from "./theme.ts";

const STATUS_LABELS = {
  connecting: "Connecting",
  live: "Live",
  silent: "Stale",
  down: "Stale",
  refused: "Signed out",
};

const listThemes = () =>
  Object.entries(THEME_LABELS).map(([name, label]) => ({
    label,
    isChecked: theme.value === name,
    onSelect: () => {
      theme.value = name;
    },
  }));

const listSecondaryPages = () =>
  NAV_ITEMS.filter((item) => !item.isPrimary).map(({ page, label }) => ({
    label,
    onSelect: () => location.assign(buildHref([page])),
  }));

export function Sidebar() {
  const currentPage = getNavPage(route.value.page);
  return (
    <header class="sidebar">
      <a class="brand" href="#/">
        <img src={iconUrl} alt="" width={24} height={24} />
        Oko
      </a>
      <nav aria-label="Pages">
        {NAV_ITEMS.map(({ page, label, icon: Icon, isPrimary }) => (
          <a
            key={page}
            href={buildHref([page])}
            class={isPrimary ? undefined : "wide"}
            aria-current={page === currentPage ? "page" : undefined}
          >
            <Icon />
            <span>{label}</span>
            {page === "inbox" && pendingItemCount.value > 0 && (
              <span class="badge">
                {pendingItemCount.value}
                <span class="visually-hidden"> waiting</span>
              </span>
            )}
          </a>
        ))}
        <MenuButton label="More" class="more-pages" listItems={listSecondaryPages}>
          <Ellipsis />
          <span>More</span>
        </MenuButton>
      </nav>
      <div class="settings">
        <span class={`state connection-status ${connectionStatus.value === "live" ? "good" : "warn"}`}>
          {STATUS_LABELS[connectionStatus.value]}
        </span>
        <NotificationToggle />
        <MenuButton label="Theme" class="icon-button" listItems={listThemes}>
          <Contrast />
        </MenuButton>
        <button
          type="button"
          class="icon-button wide"
          aria-label="Keyboard shortcuts"
          title="Keyboard shortcuts"
          onClick={showShortcuts}
        >
          <Keyboard />
        </button>
      </div>
    </header>
  );
}
