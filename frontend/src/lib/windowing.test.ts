import { expect, test } from "vitest";
import { paged, scrollToShow, visibleRows } from "./windowing";

test("the rows in view come with a margin, inside the list", () => {
  expect(visibleRows(2000, 200, 20, 50_000)).toEqual({ start: 90, end: 120 });
  expect(visibleRows(0, 200, 20, 4)).toEqual({ start: 0, end: 4 });
});

test("pages cover the span, are never empty, and keep to the server's limit", () => {
  expect(paged({ start: 90, end: 120 }, 100, 500)).toEqual({ start: 0, end: 200 });
  expect(paged({ start: 0, end: 0 }, 100, 500)).toEqual({ start: 0, end: 100 });
  expect(paged({ start: 150, end: 9000 }, 100, 500)).toEqual({ start: 100, end: 600 });
});

test("a row in view stays put, and any other is centred", () => {
  expect(scrollToShow(7, 20, 100, 200)).toBe(100);
  expect(scrollToShow(50, 20, 100, 200)).toBe(910);
  expect(scrollToShow(0, 20, 100, 200)).toBe(0);
});
