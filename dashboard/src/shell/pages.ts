// Every page, with its entry in the navigation.

import {
  Bot,
  ChartColumn,
  Flag,
  GitBranch,
  Inbox,
  type LucideIcon,
  Scale,
  ScrollText,
  Search,
  Send,
  Server,
  Smartphone,
} from "lucide-preact";
import type { FunctionComponent } from "preact";
import { createLazyComponent } from "../lib/lazy.tsx";
import type { Route } from "../lib/routes.ts";
import { InboxView } from "../views/inbox/view.tsx";

type View = FunctionComponent<Route>;

/** At phone width, the entries that are not primary are in a menu. `key` follows `g`. */
export type NavItem = { page: string; label: string; key: string; icon: LucideIcon; isPrimary?: boolean };

export const NAV_ITEMS: NavItem[] = [
  { page: "inbox", label: "Inbox", key: "i", icon: Inbox, isPrimary: true },
  { page: "agents", label: "Agents", key: "a", icon: Bot, isPrimary: true },
  { page: "work", label: "Work", key: "w", icon: GitBranch, isPrimary: true },
  { page: "usage", label: "Usage", key: "u", icon: ChartColumn },
  { page: "search", label: "Search", key: "e", icon: Search, isPrimary: true },
  { page: "send", label: "Send", key: "s", icon: Send },
  { page: "defects", label: "Defects", key: "d", icon: Flag },
  { page: "standing", label: "Standing", key: "t", icon: Scale },
  { page: "rules", label: "Rules", key: "r", icon: ScrollText },
  { page: "fleet", label: "Fleet", key: "f", icon: Server },
  { page: "devices", label: "Devices", key: "v", icon: Smartphone },
];

const VIEWS = new Map<string, View>([
  ["inbox", InboxView],
  ["agents", createLazyComponent(async () => (await import("../views/agents/view.tsx")).AgentsView)],
  ["agent", createLazyComponent(async () => (await import("../views/agent/view.tsx")).AgentView)],
  ["work", createLazyComponent(async () => (await import("../views/work/view.tsx")).WorkView)],
  ["usage", createLazyComponent(async () => (await import("../views/usage/view.tsx")).UsageView)],
  ["search", createLazyComponent(async () => (await import("../views/search/view.tsx")).SearchView)],
  ["send", createLazyComponent(async () => (await import("../views/send/view.tsx")).SendView)],
  ["defects", createLazyComponent(async () => (await import("../views/defects/view.tsx")).DefectsView)],
  ["standing", createLazyComponent(async () => (await import("../views/standing/view.tsx")).StandingView)],
  ["rules", createLazyComponent(async () => (await import("../views/rules/view.tsx")).RulesView)],
  ["fleet", createLazyComponent(async () => (await import("../views/fleet/view.tsx")).FleetView)],
  ["devices", createLazyComponent(async () => (await import("../views/devices/view.tsx")).DevicesView)],
]);

/** An unknown page is the inbox. */
export const getView = (page: string) => VIEWS.get(page) ?? InboxView;

export const getNavPage = (page: string) => (page === "agent" ? "agents" : VIEWS.has(page) ? page : "inbox");
