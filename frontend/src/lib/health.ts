import type { Health, Num } from "../api/types";
import { formatCount } from "./format";

const NON_FINITE = ["nan", "pos_inf", "neg_inf"] as const;
const KINDS = ["neg_inf", "negative", "zero", "positive", "pos_inf", "nan"] as const;

export type Kind = (typeof KINDS)[number];

export const LABELS: Record<Kind, string> = {
  nan: "NaN",
  neg_inf: "-inf",
  pos_inf: "+inf",
  negative: "negative",
  zero: "zero",
  positive: "positive",
};

/** The kinds of value that are present, in the order of the number line. */
export function segments(health: Health): { kind: Kind; count: number }[] {
  return KINDS.filter((kind) => health[kind] > 0).map((kind) => ({ kind, count: health[kind] }));
}

/** The gravest kind of non-finite value that is present. */
export function worst(health: Health | null): Kind | null {
  return NON_FINITE.find((kind) => health?.[kind]) ?? null;
}

export function describe(health: Health): string {
  const parts = segments(health).map(({ kind, count }) => `${formatCount(count)} ${LABELS[kind]}`);
  return parts.join(", ") || "no elements";
}

export function deviation({ variance }: Health): Num | null {
  return typeof variance === "number" ? Math.sqrt(variance) : variance;
}
