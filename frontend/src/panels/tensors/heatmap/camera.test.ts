import { expect, test } from "vitest";
import { areaOf, cellAt, centred, middleOf, shotOf, ticks, WHOLE, zoomed } from "./camera";

const stage = { rows: 4096, cols: 4096, width: 256, height: 128 };
const whole = shotOf(WHOLE, stage);

test("at first all of the matrix fills the box, and a small one keeps small cells", () => {
  expect(cellAt(whole, stage, 255.99, 127.99)).toEqual({ row: 4095, col: 4095 });
  const small = { ...stage, rows: 1, cols: 2 };
  expect(shotOf(WHOLE, small)).toMatchObject({ row: 0, col: 0, down: 48, across: 48 });
  expect(cellAt(shotOf(WHOLE, small), small, 100, 10)).toBeNull();
});

test("zooming holds the element under the pointer, and zooming out ends at the whole", () => {
  let shot = whole;
  for (let i = 0; i < 14; i++) {
    shot = shotOf(zoomed(shot, stage, 2, 200.01, 30.01), stage);
    expect(cellAt(shot, stage, 200.01, 30.01)).toEqual(cellAt(whole, stage, 200.01, 30.01));
  }
  expect(shot).toMatchObject({ down: 48, across: 48 });
  expect(zoomed(shot, stage, 1e-9, 0, 0)).toBe(WHOLE);
});

test("the area asked for covers the box", () => {
  const cell = { row: 1000, col: 3000 };
  const shot = shotOf(centred({ ...whole, zoom: 10, down: 10, across: 10 }, stage, cell), stage);
  const { row, col, rows, cols } = areaOf(shot, stage);
  const last = cellAt(shot, stage, 255.99, 127.99);
  expect(middleOf(shot, cell).x).toBeCloseTo(128);
  expect(cellAt(shot, stage, 0, 0)).toEqual({ row, col });
  expect(last && last.row < row + rows && last.col < col + cols).toBe(true);
});

test("ticks are round", () => {
  expect(ticks(-0.5, 4096, 700)).toEqual([0, 1000, 2000, 3000, 4000]);
  expect(ticks(2.5, 6, 0.4)).toEqual([3, 4, 5]);
});
