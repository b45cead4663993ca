import { expect, test } from "vitest";
import { moved, openedFor, parentRow, shortType } from "./tree";

test("revealing an op opens its own scopes only", () => {
  expect(openedFor("dense_1/a/Log", ["dense", "dense_1", "dense_1/a"])).toEqual(["dense"]);
  expect(openedFor("blocks.0/add_0", ["blocks", "blocks/0", "blocks/1"])).toEqual(["blocks/1"]);
});

test("a row's parent is the nearest shallower row above it", () => {
  const rows = [0, 1, 2, 1, 0].map((depth) => ({ depth }));
  expect([0, 2, 3, 4].map((index) => parentRow(rows, index))).toEqual([null, 1, 0, null]);
});

test("a gradient's type is its autograd node", () => {
  expect(shortType({ type: "LogBackward0/div" })).toBe("LogBackward0");
  expect(shortType({ type: "aten.log" })).toBe("aten.log");
});

test("the cursor stays in the list", () => {
  expect(moved("ArrowUp", 0, 10, 50)).toBe(0);
  expect(moved("PageDown", 45, 10, 50)).toBe(49);
  expect(moved("x", 5, 10, 50)).toBeNull();
});
