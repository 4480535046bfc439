// Formats numbers, times and texts for display.

import type { TokenTotals } from "../feed/api.ts";

const dateFormats = new Map<string, Intl.DateTimeFormat>();

/** Constructing a format takes milliseconds, so each is created lazily and cached. */
export function formatDate(date: Date, options: Intl.DateTimeFormatOptions) {
  const key = JSON.stringify(options);
  const format = dateFormats.get(key) ?? new Intl.DateTimeFormat(undefined, options);
  dateFormats.set(key, format);
  return format.format(date);
}

export const formatNumber = (value: number) => String(value).replace(/\B(?=(\d{3})+$)/g, ",");

export const formatCount = (count: number, noun: string, plural = `${noun}s`) =>
  `${formatNumber(count)} ${count === 1 ? noun : plural}`;

export function formatCompact(value: number) {
  const scale = Object.entries({ B: 1e9, M: 1e6, k: 1e3 }).find(([, size]) => value >= size * 0.9995);
  return scale ? `${Number((value / scale[1]).toPrecision(3))}${scale[0]}` : String(value);
}

export function formatDuration(seconds: number) {
  const wholeSeconds = Math.max(Math.floor(seconds), 0);
  const minutes = Math.floor(wholeSeconds / 60);
  if (wholeSeconds < 60) return `${wholeSeconds} s`;
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 1440) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${Math.floor(minutes / 1440)} d`;
}

export function formatTime(timestamp: string | number) {
  const date = new Date(timestamp);
  if (Number.isNaN(date.getTime())) return "";
  const now = new Date();
  return formatDate(date, {
    ...(date.getFullYear() !== now.getFullYear() && { year: "numeric" }),
    ...(date.toDateString() === now.toDateString()
      ? { second: "2-digit" }
      : { month: "short", day: "numeric" }),
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
}

export const formatPercent = (percent: number | null) =>
  percent === null ? null : `${Math.max(Math.round(percent), 1)}%`;

export function formatCost(dollars: number | null, hasUnpriced = false) {
  if (dollars === null) return null;
  return (dollars > 0 && dollars < 0.005 ? "<$0.01" : `$${dollars.toFixed(2)}`) + (hasUnpriced ? "+" : "");
}

export const sumTokens = (tokens: TokenTotals | null) =>
  Object.values(tokens ?? {}).reduce<number>((sum, count) => sum + Number(count), 0);

export const sortNewestFirst = <Row extends { at: string }>(rows: readonly Row[]) =>
  rows.toReversed().sort((left, right) => right.at.localeCompare(left.at));

export const capitalizeText = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

export const truncateText = (text: string, maxLength: number) =>
  text.length > maxLength ? `${text.slice(0, maxLength - 1).trimEnd()}…` : text;

export const getBasename = (path: string) => path.split("/").findLast(Boolean) ?? path;

/** The same quoting as `quote_identifier` in oko/core/shell.py, for sh, bash, zsh and fish. */
export function quoteIdentifier(identifier: string) {
  if (/^\w[\w.-]*$/.test(identifier)) return identifier;
  return `'${identifier.replace(/^-/, " -").replace(/['\\]/g, "'\\$&'")}'`;
}
