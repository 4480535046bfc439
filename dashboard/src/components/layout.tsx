// The parts of a page: its heading, sections, tables, and its empty, loading and error states.

import { signal } from "@preact/signals";
import { type LucideIcon, TriangleAlert } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useLayoutEffect } from "preact/hooks";
import type { ReadError } from "../feed/api.ts";
import type { Query } from "../feed/hooks.ts";
import { CopyableCommand } from "./buttons.tsx";
import { CodeSpans } from "./text.tsx";

const MAX_LISTED_READ_ERRORS = 100;

type Children = { children?: ComponentChildren };

export const viewTitle = signal("");

/** Names the view in the tab's title. */
export function useViewTitle(title: string) {
  useLayoutEffect(() => {
    viewTitle.value = title;
  }, [title]);
}

type PageProps = Children & { title: string; subtitle?: ComponentChildren; actions?: ComponentChildren };

export function Page({ title, subtitle, actions, children }: PageProps) {
  useViewTitle(title);
  return (
    <div class="page">
      <header class="page-head">
        <div>
          <h1>{title}</h1>
          {subtitle && <p class="lead">{subtitle}</p>}
        </div>
        <div class="actions">{actions}</div>
      </header>
      {children}
    </div>
  );
}

export function Section({
  title,
  extras,
  children,
}: Children & { title: string; extras?: ComponentChildren }) {
  return (
    <section aria-label={title}>
      <div class="section-head">
        <h2>{title}</h2>
        {extras}
      </div>
      {children}
    </section>
  );
}

type EmptyStateProps = Children & { icon: LucideIcon; title: string; help?: string; command?: string };

export function EmptyState({ icon: Icon, title, help, command, children }: EmptyStateProps) {
  return (
    <div class="empty">
      <Icon />
      <p class="title">{title}</p>
      {help && (
        <p>
          <CodeSpans text={help} />
        </p>
      )}
      {command && <CopyableCommand command={command} />}
      {children}
    </div>
  );
}

export function ErrorMessage({ text }: { text: string | null | undefined }) {
  return text ? (
    <div class="problem" role="alert">
      <TriangleAlert />
      <p>
        <CodeSpans text={text} />
      </p>
    </div>
  ) : null;
}

/** Lists the unreadable sources, so that missing data is not mistaken for a healthy state. */
export function ReadErrors({ errors }: { errors: readonly ReadError[] }) {
  return errors.length ? (
    <details class="read-errors">
      <summary>
        <TriangleAlert />
        {errors.length === 1 ? "One source" : `${errors.length} sources`} could not be read
      </summary>
      <ul>
        {errors.slice(0, MAX_LISTED_READ_ERRORS).map(({ source, cause }) => (
          <li key={source}>
            <code>{source}</code> <CodeSpans text={cause} />
          </li>
        ))}
      </ul>
    </details>
  ) : null;
}

type QueryResultProps<Value> = { query: Query<Value>; children: (value: Value) => ComponentChildren };

/** Renders the query's value with its child function, or its error, or a loading indicator. */
export function QueryResult<Value>({ query, children }: QueryResultProps<Value>) {
  if (query.error) return <ErrorMessage text={query.error} />;
  return query.value === null ? <p class="loading">Loading…</p> : children(query.value);
}

/** In `class`: `grow` takes the spare width, `numeric` aligns right, and `wide` is hidden at phone width. */
export type Column<Row> = { heading: string; class?: string; renderCell: (row: Row) => ComponentChildren };

type TableProps<Row> = {
  label: string;
  columns: Column<Row>[];
  rows: readonly Row[];
  getKey: (row: Row) => string;
  getRowClass?: (row: Row) => string;
};

export function Table<Row>({ label, columns, rows, getKey, getRowClass }: TableProps<Row>) {
  return (
    <div class="card">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column.heading} scope="col" class={column.class}>
                {column.heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={getKey(row)} class={getRowClass?.(row)}>
              {columns.map((column) => (
                <td key={column.heading} class={column.class}>
                  {column.renderCell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** Omits a field with no value. */
export function FieldList({ fields }: { fields: Record<string, ComponentChildren> }) {
  return (
    <dl class="field-list">
      {Object.entries(fields)
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
