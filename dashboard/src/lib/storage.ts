// State that outlives a view and a reload, such as a draft. Each tab has its own.

import { effect, type Signal, signal } from "@preact/signals";

/** False while another program may have the port, whose page could read the storage after a reload. */
export const isStorageSafe = signal(true);

const storedSignals = new Map<string, Signal<unknown>>();

/** Returns the one signal for `key`. Its value must be JSON. */
export function getStoredSignal<Value>(key: string, initialValue: Value) {
  const existingSignal = storedSignals.get(key);
  if (existingSignal) return existingSignal as Signal<Value>;
  const storedJson = sessionStorage.getItem(key);
  const newSignal = signal<Value>(storedJson === null ? initialValue : JSON.parse(storedJson));
  effect(() => {
    const { value } = newSignal;
    try {
      if (value === initialValue || !isStorageSafe.value) sessionStorage.removeItem(key);
      else sessionStorage.setItem(key, JSON.stringify(value));
    } catch {
      sessionStorage.removeItem(key); // over the quota: a reload must not restore an older value
    }
  });
  storedSignals.set(key, newSignal);
  return newSignal;
}
