// Components whose code is in a chunk of its own, so that the first paint does not wait for it.

import { signal } from "@preact/signals";
import type { FunctionComponent } from "preact";

const loadFunctions: Array<() => Promise<void>> = [];

export function createLazyComponent<Props extends object>(
  importComponent: () => Promise<FunctionComponent<Props>>,
  Fallback?: FunctionComponent<Props>,
) {
  const component = signal<FunctionComponent<Props> | null>(null);
  const hasFailed = signal(false);
  const loadComponent = async () => {
    try {
      component.value = await importComponent();
    } catch {
      hasFailed.value = true;
    }
  };
  loadFunctions.push(loadComponent);
  return (props: Props) => {
    const Component = component.value;
    if (Component) return <Component {...props} />;
    if (!hasFailed.value) loadComponent();
    if (Fallback) return <Fallback {...props} />;
    if (hasFailed.value) return <p class="problem">This view could not be loaded. Reload the page.</p>;
    return <p class="loading">Loading…</p>;
  };
}

/** An open page then needs no more code, so every view works while Oko is down or after its upgrade. */
export async function preloadComponents() {
  for (const loadComponent of loadFunctions) await loadComponent();
}
