import { expect, test } from "vitest";
import { centreOf, fitted, nextBox, onScreen, opening, showing, zoomed } from "./geometry";

const VIEW = { width: 400, height: 300 };
const box = (x: number, y: number, width = 100, height = 40) => ({ x, y, width, height });

test("zooming keeps what is under the pointer there, even at the limit", () => {
  const camera = { x: 30, y: -20, scale: 0.5 };
  const pointer = centreOf(onScreen(box(200, 100), camera));
  for (const factor of [2, 1000]) {
    expect(centreOf(onScreen(box(200, 100), zoomed(camera, factor, pointer)))).toEqual(pointer);
  }
  expect(zoomed(camera, 1000, pointer).scale).toBe(2.5);
});

test("fitting shrinks a tall drawing, and does not enlarge a small one", () => {
  const tall = box(0, 0, 100, 2680);
  const { y, height } = onScreen(tall, fitted(tall, VIEW));
  expect([y, height].map(Math.round)).toEqual([16, 268]);
  expect(fitted(box(0, 0), VIEW)).toEqual({ x: 150, y: 130, scale: 1 });
});

test("a drawing too large to read opens at its first node", () => {
  const first = box(900, 0);
  expect(onScreen(first, opening(box(0, 0, 2000, 2000), first, VIEW))).toEqual(box(150, 32));
});

test("the camera moves only for a node that cannot be read where it is", () => {
  const camera = { x: 0, y: 0, scale: 1 };
  expect(showing(camera, box(10, 10), VIEW)).toBe(camera);
  expect(onScreen(box(10, 290), showing(camera, box(10, 290), VIEW))).toEqual(box(150, 130));
  expect(showing({ ...camera, scale: 0.1 }, box(10, 10), VIEW).scale).toBe(1);
});

test("arrows keep to the column or the row, and stop at the edge", () => {
  const boxes = new Map([
    ["far in the row", box(400, 0)],
    ["aside", box(120, 70)],
    ["below", box(0, 70)],
  ]);
  expect(nextBox(boxes, box(0, 0), { x: 0, y: 1 })).toBe("below");
  expect(nextBox(boxes, box(0, 0), { x: 1, y: 0 })).toBe("far in the row");
  expect(nextBox(boxes, box(0, 0), { x: 0, y: -1 })).toBeUndefined();
});
