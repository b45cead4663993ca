import { expect, test } from "vitest";
import { measuresOf } from "./measures";

const end = (step: number) => ({
  step,
  time: 0,
  loss: step,
  gradient_norm: null,
  parameter_norm: null,
});

test("the axis runs from the last restart to the harm, for the measures that exist", () => {
  expect(measuresOf([5, 6, 0, 1].map(end), 2)).toEqual({
    x: [0, 1, 2],
    measures: [{ title: "Loss", values: [0, 1, undefined] }],
  });
});

test("harm in the first step has nothing to plot", () => {
  expect(measuresOf([], 0)).toEqual({ x: [], measures: [] });
});
