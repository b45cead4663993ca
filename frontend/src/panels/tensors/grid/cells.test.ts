import { expect, test } from "vitest";
import { axis, cell, centredOn, plane, revealing, scrolledTo } from "./cells";

test("centring stops at the edges", () => {
  const rows = axis(96, 20, 100);
  expect([0, 40, 95].map((row) => centredOn(row, rows))).toEqual([0, 38, 91]);
});

test("an axis too long for the browser still reaches its end, and holds an exact cell", () => {
  const long = axis(100_000_000, 80, 400);
  const end = long.last * long.stride;
  expect(end).toBeLessThan(2 ** 24);
  expect(scrolledTo(end, 0, long)).toBe(long.last);
  expect(scrolledTo(Math.round(12_345_677 * long.stride), 12_345_677, long)).toBe(12_345_677);
});

test("a vector is one row, and a scalar one cell", () => {
  expect(plane([2, 3, 4, 5], 1)).toEqual({ leading: [2, 3], row: 4, col: 5 });
  expect(plane([5], 1)).toEqual({ leading: [], row: 1, col: 5 });
  expect(plane([], 1)).toEqual({ leading: [], row: 1, col: 1 });
});

test("text that spells a special value is still text", () => {
  expect(cell("-Infinity", "float32")).toEqual({ text: "-inf", kind: "neg_inf" });
  expect(cell("NaN", "string")).toEqual({ text: '"NaN"' });
  expect(cell(0, "float32").kind).toBe("zero");
  expect(cell(false, "bool")).toEqual({ text: "false" });
});

test("a step scrolls by one cell, and a leap centres", () => {
  const rows = axis(96, 20, 100);
  expect([12, 15, 9, 40].map((row) => revealing(row, 10, rows))).toEqual([10, 11, 9, 38]);
});
