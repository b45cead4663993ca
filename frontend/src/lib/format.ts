import type { Num } from "../api/types";

const NON_FINITE = { NaN: "NaN", Infinity: "+inf", "-Infinity": "-inf" };

/** At most ten characters. Only an exact zero is shown as `0`. */
export function formatNumber(value: Num): string {
  if (typeof value === "string") return NON_FINITE[value];
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e9) return String(value);
  if (size < 1e-3 || size >= 1e5) return value.toExponential(2);
  return size >= 1e3 ? value.toFixed(1) : value.toPrecision(4);
}

export const formatShape = (shape: number[]) => `[${shape.join(", ")}]`;

export const formatCount = (count: number) => count.toLocaleString("en-US");

export const plural = (count: number, noun: string) =>
  `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export function formatBytes(bytes: number): string {
  const units = ["B", "KB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power]}`;
}

export const baseName = (path: string) => path.split(/[\\/]/).at(-1) || path;
