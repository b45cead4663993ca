// Boxes, the camera that looks at them, and the curves between them.

import { clamp } from "../../lib/windowing";

export interface Point {
  x: number;
  y: number;
}

export interface Size {
  width: number;
  height: number;
}

/** `x` and `y` are its top left corner. */
export type Box = Point & Size;

/** A point `p` of the drawing is at `p * scale + camera` on the screen. */
export type Camera = Point & { scale: number };

const MIN_SCALE = 0.03;
const MAX_SCALE = 2.5;
/** Below this, labels cannot be read. */
export const READABLE = 0.6;
const MARGIN = 16;

export const centreOf = ({ x, y, width, height }: Box): Point => ({
  x: x + width / 2,
  y: y + height / 2,
});

export const panned = (camera: Camera, x: number, y: number): Camera => ({
  ...camera,
  x: camera.x + x,
  y: camera.y + y,
});

/** What is at `fixed` on the screen stays there. */
export function zoomed(camera: Camera, factor: number, fixed: Point): Camera {
  const scale = clamp(camera.scale * factor, MIN_SCALE, MAX_SCALE);
  const ratio = scale / camera.scale;
  return {
    x: fixed.x - (fixed.x - camera.x) * ratio,
    y: fixed.y - (fixed.y - camera.y) * ratio,
    scale,
  };
}

export function onScreen(box: Box, { x, y, scale }: Camera): Box {
  const [width, height] = [box.width * scale, box.height * scale];
  return { x: box.x * scale + x, y: box.y * scale + y, width, height };
}

export function centred(box: Box, view: Size, scale: number): Camera {
  const { x, y } = centreOf(box);
  return { x: view.width / 2 - x * scale, y: view.height / 2 - y * scale, scale };
}

/** Shows all of the box, and never enlarges it. */
export function fitted(box: Box, view: Size): Camera {
  const across = (view.width - 2 * MARGIN) / box.width;
  const down = (view.height - 2 * MARGIN) / box.height;
  return centred(box, view, clamp(Math.min(across, down), MIN_SCALE, 1));
}

/** All of the drawing if it can be read so, and else its beginning. */
export function opening(all: Box, first: Box, view: Size): Camera {
  const whole = fitted(all, view);
  if (whole.scale >= READABLE) return whole;
  return { ...centred(first, view, 1), y: 2 * MARGIN - first.y };
}

/** Unchanged if the box can be read where it is, or else centred on it. */
export function showing(camera: Camera, box: Box, view: Size): Camera {
  if (camera.scale < READABLE) return centred(box, view, 1);
  const { x, y, width, height } = onScreen(box, camera);
  const inView = x >= 0 && y >= 0 && x + width <= view.width && y + height <= view.height;
  return inView ? camera : centred(box, view, camera.scale);
}

/** The key of the nearest box in a direction. One that is straight ahead counts as nearer. */
export function nextBox(boxes: Map<string, Box>, from: Box, towards: Point): string | undefined {
  const origin = centreOf(from);
  let best: { key: string; cost: number } | undefined;
  for (const [key, box] of boxes) {
    const to = centreOf(box);
    const [x, y] = [to.x - origin.x, to.y - origin.y];
    const [ahead, aside] = [x * towards.x + y * towards.y, Math.abs(x * towards.y - y * towards.x)];
    // Rows are much closer to each other than columns.
    const cost = ahead + aside * (towards.x ? 8 : 0.5);
    if (ahead > 1 && (!best || cost < best.cost)) best = { key, cost };
  }
  return best?.key;
}

/** An SVG path through the points, which leaves and reaches each one vertically. */
export function curve(points: Point[]): string {
  const pieces = points.map(({ x, y }, index) => {
    const before = points[index - 1];
    if (!before) return `M${x},${y}`;
    const middle = (before.y + y) / 2;
    return `C${before.x},${middle} ${x},${middle} ${x},${y}`;
  });
  return pieces.join("");
}

/** An SVG path from the side of one box to the side of another, clear of what lies between. */
export function arc(from: Box, to: Box): string {
  const [a, b] = [centreOf(from), centreOf(to)];
  const leaves = b.x + to.width / 2 < from.x ? -1 : 1;
  const arrives = to.x > from.x + from.width ? -1 : 1;
  const [start, end] = [a.x + (leaves * from.width) / 2, b.x + (arrives * to.width) / 2];
  const bow = Math.min(120, 24 + Math.abs(b.y - a.y) / 6);
  return `M${start},${a.y}C${start + leaves * bow},${a.y} ${end + arrives * bow},${b.y} ${end},${b.y}`;
}
