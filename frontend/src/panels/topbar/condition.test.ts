import { expect, test } from "vitest";
import { conditionOf } from "./condition";

const DRAFT = { test: "min", side: "below", value: "0", name: " dense ", op_type: "" };

test("a statistic takes its threshold, even of zero", () => {
  expect(conditionOf(DRAFT)).toEqual({ test: "min", below: 0, name: "dense" });
});

test("a non-finite test keeps the narrowing and drops the threshold", () => {
  expect(conditionOf({ ...DRAFT, test: "nan" })).toEqual({ test: "nan", name: "dense" });
});
