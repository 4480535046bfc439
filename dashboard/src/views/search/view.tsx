// Search in every transcript. A match links to its entry.

import { Search } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Button, ToggleGroup } from "../../components/buttons.tsx";
import { EmptyState, ErrorMessage, Page, ReadErrors } from "../../components/layout.tsx";
import type { SearchResults } from "../../feed/api.ts";
import { formatCount } from "../../lib/format.ts";
import { buildHref, type Route } from "../../lib/routes.ts";
import { replaceRoute } from "../../shell/router.ts";
import { MatchRow } from "./match.tsx";
import { useSearch } from "./use-search.ts";
import "./search.css";

const KIND_LABELS = { all: "All", user: "Messages", assistant: "Answers, calls", tool_result: "Results" };
const PAGE_SIZE = 50;
const DEBOUNCE_MS = 120;

type KindOption = keyof typeof KIND_LABELS;

export function SearchView({ query }: Route) {
  const kind = Object.hasOwn(KIND_LABELS, query.kind ?? "") ? (query.kind as KindOption) : "all";
  const words = query.words ?? "";
  const [limit, setLimit] = useState(PAGE_SIZE);
  const [typedWords, setTypedWords] = useState<string | null>(null); // until they are in the route
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => input.current?.focus(), []);
  const hasWords = /[\p{L}\p{N}]/u.test(words);
  const { results, error } = useSearch(
    hasWords ? { words, limit, kinds: kind === "all" ? [] : [kind] } : null,
  );

  function updateRoute(newWords: string, newKind: KindOption) {
    setLimit(PAGE_SIZE);
    setTypedWords(null);
    replaceRoute(buildHref(["search"], { words: newWords, kind: newKind === "all" ? null : newKind }));
  }

  useLayoutEffect(() => {
    if (typedWords === null) return;
    const timer = setTimeout(() => updateRoute(typedWords, kind), DEBOUNCE_MS);
    return () => clearTimeout(timer);
  }, [typedWords, kind]);

  return (
    <Page title="Search">
      <div class="search-controls">
        <input
          ref={input}
          type="search"
          aria-label="Words to look for"
          placeholder={'Words, or "a phrase"'}
          autocapitalize="off"
          spellcheck={false}
          value={typedWords ?? words}
          onInput={({ currentTarget }) => setTypedWords(currentTarget.value)}
        />
        <ToggleGroup
          label="Kind"
          options={KIND_LABELS}
          selected={kind}
          onSelect={(newKind) => updateRoute(typedWords ?? words, newKind)}
        />
      </div>
      {!hasWords ? (
        <div class="card">
          <EmptyState
            icon={Search}
            title="Search every transcript"
            help="It covers what agents were sent, said, called and got back, however old the session."
          />
        </div>
      ) : error ? (
        <ErrorMessage text={error} />
      ) : results ? (
        <Results results={results} />
      ) : (
        <p class="loading">Searching…</p>
      )}
      {hasWords && results?.more && (
        <div class="more">
          <Button onClick={() => setLimit(limit + PAGE_SIZE)}>Show more</Button>
        </div>
      )}
    </Page>
  );
}

function Results({ results: { matches, more, indexing, unread, terms } }: { results: SearchResults }) {
  return (
    <>
      <p class="muted" role="status">
        {indexing && `Still indexing (${Math.floor((100 * indexing.done) / (indexing.total || 1))}%). `}
        {more ? `The newest ${matches.length}` : formatCount(matches.length, "match", "matches")}
      </p>
      <ReadErrors errors={unread} />
      <div class="card">
        {matches.length ? (
          <ul class="records">
            {matches.map((match, index) => (
              <MatchRow key={index} match={match} terms={terms} />
            ))}
          </ul>
        ) : (
          <EmptyState
            icon={Search}
            title="Nothing found"
            help="A match is one entry in which every word and phrase occurs, as whole words."
          />
        )}
      </div>
    </>
  );
}
