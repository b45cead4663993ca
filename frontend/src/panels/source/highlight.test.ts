import { expect, test } from "vitest";
import { highlighter } from "./highlight";

test("tokens add up to the line, markup and all", () => {
  const line = 'if x < 1: y = "<b>"  # note';
  const tokens = highlighter(["", line])(1);
  expect(tokens.map(({ text }) => text).join("")).toBe(line);
  expect(tokens).toContainEqual({ text: "if", classes: "tok-keyword" });
  expect(tokens).toContainEqual({ text: '"<b>"', classes: "tok-string" });
});

test("a docstring keeps its colour across blocks, deep in a huge file", () => {
  const lines = Array.from({ length: 100_000 }, (_, i) => `x${i} = ${i}`);
  lines.splice(89_998, 4, "def f():", '    """Start', "if it goes on", '    """');
  expect(highlighter(lines)(90_000)).toEqual([{ text: "if it goes on", classes: "tok-string" }]);
});

test("an endless line is cut", () => {
  const tokens = highlighter([`# ${"x".repeat(5_000_000)}`])(0);
  expect(tokens[0]?.text).toMatch(/^# x{498}…$/);
});
