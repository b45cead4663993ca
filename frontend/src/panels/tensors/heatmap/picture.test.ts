import { expect, test } from "vitest";
import type { Tile } from "../../../api/tensors";
import type { Health } from "../../../api/types";
import { colourAt, paletteOf, rangeOf } from "./palette";
import { commonSigns } from "./picture";

test("a scale with both signs is even about zero", () => {
  const range = rangeOf({ min: -1, max: 4 } as Health);
  expect(range).toEqual({ low: -4, high: 4 });
  expect(rangeOf({ min: 1, max: 4 } as Health)).toEqual({ low: 1, high: 4 });
  expect(colourAt(0.5, range, "light")).toEqual(colourAt(0, { low: 1, high: 4 }, "light"));
});

test("only zero is clear", () => {
  const palette = [...paletteOf({ low: 0, high: 1 }, "dark", [])];
  expect(palette.lastIndexOf(0)).toBe(0);
});

test("a stray bad value gets a sign of its own, unless it has a mark", () => {
  const place = { row: 0, col: 0, block_rows: 1, block_cols: 1, height: 1, width: 8, codes: "" };
  const tile: Tile = { ...place, marks: [{ row: 0, col: 4, kind: "nan" }] };
  expect(commonSigns(tile, Uint8Array.of(3, 3, 3, 9, 1, 0, 9, 3), 3, 3)).toEqual([
    { kind: "neg_inf", row: 0, col: 1 },
    { kind: "neg_inf", row: 0, col: 7 },
  ]);
});
