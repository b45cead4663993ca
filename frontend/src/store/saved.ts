import { type Signal, signal } from "@preact/signals";

/** A signal that survives a reload of this tab. Where storage is refused, it just forgets. */
export function saved<T>(name: string, initial: T): Signal<T> {
  const key = `tb-debugger:${name}`;
  const value = signal(initial);
  try {
    const text = sessionStorage.getItem(key);
    if (text !== null) value.value = JSON.parse(text);
  } catch {}
  value.subscribe((latest) => {
    try {
      sessionStorage.setItem(key, JSON.stringify(latest));
    } catch {}
  });
  return value;
}
