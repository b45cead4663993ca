// The arithmetic of the grid of numbers, which scrolls by whole cells like a spreadsheet.

import type { TensorWindow } from "../../../api/tensors";
import type { Num } from "../../../api/types";
import { formatNumber } from "../../../lib/format";
import type { Kind } from "../../../lib/health";
import { clamp } from "../../../lib/windowing";

export type View = NonNullable<TensorWindow["view"]>;
export type Value = View["values"][number][number];

/** Browsers cap the size of an element, so a longer axis scrolls more than a cell per cell. */
const LONGEST_TRAVEL = 8_000_000;

export interface Axis {
  /** How many cells are wholly in view. */
  fits: number;
  /** The greatest first cell. */
  last: number;
  /** Pixels of scrolling for each cell. */
  stride: number;
}

export function axis(length: number, cell: number, room: number): Axis {
  const fits = Math.max(1, Math.floor(room / cell));
  const last = Math.max(0, length - fits);
  return { fits, last, stride: Math.min(cell, LONGEST_TRAVEL / Math.max(1, last)) };
}

export const centredOn = (cell: number, { fits, last }: Axis) =>
  clamp(cell - Math.floor(fits / 2), 0, last);

/** The first cell at a scroll position. `first` stays if it rounds to the same pixel. */
export function scrolledTo(position: number, first: number, { last, stride }: Axis): number {
  if (Math.abs(position - first * stride) <= 1) return first;
  return clamp(Math.round(position / stride), 0, last);
}

/** Split a shape or an index at its last two axes. `absent` stands for an axis that it lacks. */
export function plane(axes: number[], absent: number) {
  return { leading: axes.slice(0, -2), row: axes.at(-2) ?? absent, col: axes.at(-1) ?? absent };
}

const NON_FINITE = new Map<Value, Kind>([
  ["NaN", "nan"],
  ["Infinity", "pos_inf"],
  ["-Infinity", "neg_inf"],
]);

export function cell(value: Value, dtype: string | null): { text: string; kind?: Kind } {
  // A string tensor may hold the word "NaN".
  if (dtype === "string") return { text: JSON.stringify(value) };
  const kind = value === 0 ? "zero" : NON_FINITE.get(value);
  if (kind || typeof value === "number") return { text: formatNumber(value as Num), kind };
  return { text: String(value) };
}

/** With every digit that the server sent. */
export function exactly(value: Value, dtype: string | null): string {
  return typeof value === "number" ? String(value) : cell(value, dtype).text;
}

/** The first cell that shows `wanted`: a step to a neighbour scrolls by one, and a leap centres. */
export function revealing(wanted: number, first: number, along: Axis): number {
  if (wanted < first - 1 || wanted > first + along.fits) return centredOn(wanted, along);
  return clamp(first, wanted - along.fits + 1, wanted);
}
