import { expect, test } from "vitest";
import { formatCountdown, namedRanks } from "./jobs";

test("a few ranks are named, and many are counted", () => {
  const named = [[3], [0, 2], [0, 1, 5], [0, 1, 2, 3]].map(namedRanks);
  expect(named).toEqual(["rank 3", "ranks 0 and 2", "ranks 0, 1 and 5", "4 ranks"]);
});

test("a countdown never promises more than is left", () => {
  const shown = [-2, 59.9, 600, 3725].map(formatCountdown);
  expect(shown).toEqual(["0:00", "0:59", "10:00", "1:02:05"]);
});
