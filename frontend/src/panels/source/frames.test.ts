import { expect, test } from "vitest";
import { groupFrames } from "./frames";

test("neighbouring library frames fold together, innermost first", () => {
  const frames = [true, false, true, true].map((library, line) => ({
    file: "a.py",
    function: "f",
    line,
    library,
  }));
  const lines = groupFrames(frames).map((group) => group.frames.map(({ line }) => line));
  expect(lines).toEqual([[3, 2], [1], [0]]);
});
