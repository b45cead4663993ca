// The heat map's colours. Finite numbers are blue or green, which leaves the warm ones to the bad.

import type { BadKind } from "../../../api/tensors";
import type { Health } from "../../../api/types";

export type Rgb = [number, number, number];

export interface Range {
  low: number;
  high: number;
}

/** In the order of their codes, from 1. */
export const BAD_KINDS: BadKind[] = ["nan", "pos_inf", "neg_inf"];
const FIRST_LEVEL = 4;

const RAMPS: Record<"light" | "dark", { faint: Rgb; negative: Rgb; positive: Rgb }> = {
  light: { faint: [236, 242, 243], negative: [44, 108, 196], positive: [22, 132, 98] },
  dark: { faint: [44, 52, 56], negative: [92, 152, 232], positive: [72, 190, 150] },
};

/** With both signs it is even about zero, so that equal strength means equal size. */
export function rangeOf(health: Health | null): Range {
  const [low, high] = [Number(health?.min ?? 0), Number(health?.max ?? 0)];
  const reach = Math.max(-low, high);
  return low < 0 && high > 0 ? { low: -reach, high: reach } : { low, high };
}

/** `share` runs from 0 at the low end to 1 at the high. */
export function colourAt(share: number, { low, high }: Range, theme: "light" | "dark"): Rgb {
  const strength = low >= 0 ? share : high <= 0 ? share - 1 : 2 * share - 1;
  const { faint, negative, positive } = RAMPS[theme];
  const full = strength < 0 ? negative : positive;
  return faint.map((from, i) =>
    Math.round(from + ((full[i] ?? 0) - from) * Math.abs(strength)),
  ) as Rgb;
}

/** A pixel for each code. Zero's is clear, and the hatching under the picture shows through. */
export function paletteOf(range: Range, theme: "light" | "dark", bad: Rgb[]): Uint32Array {
  const bytes = new Uint8Array(256 * 4);
  for (let code = 1; code < 256; code++) {
    const share = (code - FIRST_LEVEL) / (255 - FIRST_LEVEL);
    bytes.set([...(bad[code - 1] ?? colourAt(share, range, theme)), 255], code * 4);
  }
  return new Uint32Array(bytes.buffer);
}

/** Reads `#rrggbb`. */
export const rgbOf = (hex: string) =>
  [1, 3, 5].map((at) => Number.parseInt(hex.trim().slice(at, at + 2), 16)) as Rgb;
