import { expect, test } from "vitest";
import type { History } from "../../api/tensors";
import { abscissa, pointAt, tally } from "./timeline";

function history(...steps: number[]): History {
  const points = steps.map((step, at) => ({ step, time: 10 + 2 * at }));
  return { dropped: 10, count: 6, evicted: 4, points } as History;
}

test("the plot runs along steps unless they fall", () => {
  expect(abscissa(history(0, 5, 5, 9))).toEqual({ x: [0, 5, 5.5, 9], unit: "step" });
  expect(abscissa(history(7, 7, 0))).toEqual({ x: [10, 12, 14], unit: "value" });
});

test("each time has a point", () => {
  expect([3, 10, 13, 15].map((time) => pointAt(history(0, 5, 9), time))).toEqual([0, 0, 1, 2]);
});

test("what is gone is counted", () => {
  expect(tally(history())).toBe("2 kept, 4 evicted, 10 dropped");
  expect(tally({ ...history(), dropped: 0, evicted: 0 })).toBe("6 kept");
});
