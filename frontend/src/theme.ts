import { signal } from "@preact/signals";

/** For what is drawn on a canvas, which CSS cannot recolour. */
export const theme = signal<"light" | "dark">("light");

/** Mirror TensorBoard's theme, which it marks on the body outside our iframe. */
export function followTheme() {
  const host = window.parent.document.body;
  const copy = () => {
    const now = host.classList.contains("dark-mode") ? "dark" : "light";
    document.documentElement.dataset.theme = now;
    theme.value = now;
  };
  new MutationObserver(copy).observe(host, { attributeFilter: ["class"] });
  copy();
}

/** What a variable of theme.css, such as `accent`, stands for now. */
export const themeColor = (name: string) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
