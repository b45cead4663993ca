import { expect, test } from "vitest";
import type { Health } from "../api/types";
import { describe, deviation, worst } from "./health";

const EMPTY: Health = {
  count: 0,
  nan: 0,
  neg_inf: 0,
  pos_inf: 0,
  negative: 0,
  zero: 0,
  positive: 0,
  min: null,
  max: null,
  mean: null,
  variance: null,
};

test("NaN is graver than +inf, and +inf than -inf", () => {
  expect(worst({ ...EMPTY, nan: 1, pos_inf: 9, neg_inf: 9 })).toBe("nan");
  expect(worst({ ...EMPTY, pos_inf: 1, neg_inf: 9 })).toBe("pos_inf");
  expect(worst({ ...EMPTY, zero: 4 })).toBeNull();
});

test("only the kinds that are present are named", () => {
  expect(describe({ ...EMPTY, positive: 2000, neg_inf: 1 })).toBe("1 -inf, 2,000 positive");
  expect(describe(EMPTY)).toBe("no elements");
});

test("a variance that overflowed stays infinite", () => {
  expect(deviation({ ...EMPTY, variance: 9 })).toBe(3);
  expect(deviation({ ...EMPTY, variance: "Infinity" })).toBe("Infinity");
});
