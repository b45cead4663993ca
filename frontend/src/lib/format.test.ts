import { expect, test } from "vitest";
import type { Num } from "../api/types";
import { baseName, formatBytes, formatNumber, plural } from "./format";

test.each<[Num, string]>([
  ["NaN", "NaN"],
  ["Infinity", "+inf"],
  ["-Infinity", "-inf"],
  [0, "0"],
  [1e-45, "1.00e-45"],
  [-0.0012341, "-0.001234"],
  [0.99999994, "1.000"],
  [12345.678, "12345.7"],
  [123456789, "123456789"],
  [-1.7e308, "-1.70e+308"],
])("%s is shown as %s", (value, text) => {
  expect(formatNumber(value)).toBe(text);
});

test("sizes take the largest unit that fits", () => {
  expect([0, 1023, 1536, 512 * 2 ** 20].map(formatBytes)).toEqual([
    "0 B",
    "1023 B",
    "1.5 KB",
    "512 MB",
  ]);
});

test("counts agree with their noun", () => {
  expect([plural(1, "op"), plural(50000, "op")]).toEqual(["1 op", "50,000 ops"]);
});

test("a program may come from another system", () => {
  expect(["/a/train.py", "C:\\a\\train.py"].map(baseName)).toEqual(["train.py", "train.py"]);
});
