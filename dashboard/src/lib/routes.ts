// A route is the URL's hash: `#/PAGE[/ID][?QUERY]`.

export type Route = { page: string; id: string; query: Record<string, string | undefined> };

export function buildHref(path: string[], query: Record<string, string | null | undefined> = {}) {
  const params = new URLSearchParams(Object.entries(query).filter(([, value]) => value) as string[][]);
  return `#/${path.map(encodeURIComponent).join("/")}${params.size ? `?${params}` : ""}`;
}

export function parseRoute(hash: string): Route {
  const [, page = "", id = "", query] = hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s) ?? [];
  return { page, id: decodeSegment(id), query: Object.fromEntries(new URLSearchParams(query)) };
}

function decodeSegment(segment: string) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
