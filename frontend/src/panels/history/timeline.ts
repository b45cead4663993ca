// A history, laid out for the plot.

import type { History } from "../../api/tensors";
import { formatCount } from "../../lib/format";

/** Steps, with several values of one step spread across it. After a restart, only the count. */
export function abscissa({ points }: History): { x: number[]; unit: "step" | "value" } {
  const steps = points.map(({ step }) => step);
  if (steps.some((step, at) => step < (steps[at - 1] ?? step))) {
    return { x: points.map(({ time }) => time), unit: "value" };
  }
  const x = steps.map((step, at) => {
    const first = steps.indexOf(step);
    return step + (at - first) / (steps.lastIndexOf(step) + 1 - first);
  });
  return { x, unit: "step" };
}

/** The point that stands for a time. */
export const pointAt = ({ points }: History, time: number) =>
  Math.max(
    0,
    points.findLastIndex((point) => point.time <= time),
  );

export function tally({ count, evicted, dropped }: History): string {
  const parts = Object.entries({ kept: count - evicted, evicted, dropped });
  return parts
    .filter(([word, number]) => number > 0 || word === "kept")
    .map(([word, number]) => `${formatCount(number)} ${word}`)
    .join(", ");
}
