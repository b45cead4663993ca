// What part of a matrix the heat map shows. Each axis fills the canvas at the least zoom, so a
// long thin matrix is stretched, and zooming in makes its cells square before it makes them large.

import type { Area } from "../../../api/tensors";
import { clamp } from "../../../lib/windowing";
import type { Cell } from "../grid/positions";

export const LARGEST_CELL = 48;

/** A matrix of `rows` by `cols`, in a box of `height` by `width` pixels. */
export interface Stage {
  rows: number;
  cols: number;
  height: number;
  width: number;
}

/** `row` and `col` are at the box's corner, in elements. `zoom` is in pixels for each element. */
export interface Camera extends Cell {
  zoom: number;
}

/** A camera that is within bounds, with each axis's pixels for each element. */
export interface Shot extends Camera {
  down: number;
  across: number;
}

export const WHOLE: Camera = { row: 0, col: 0, zoom: 0 };

const leastZoom = ({ rows, cols, height, width }: Stage) =>
  Math.min(height / rows, width / cols, LARGEST_CELL);

export function shotOf(camera: Camera, stage: Stage): Shot {
  const zoom = clamp(camera.zoom, leastZoom(stage), LARGEST_CELL);
  const down = clamp(stage.height / stage.rows, zoom, LARGEST_CELL);
  const across = clamp(stage.width / stage.cols, zoom, LARGEST_CELL);
  const row = clamp(camera.row, 0, stage.rows - stage.height / down);
  const col = clamp(camera.col, 0, stage.cols - stage.width / across);
  return { row, col, zoom, down, across };
}

export const isWhole = (shot: Shot, stage: Stage) => shot.zoom <= leastZoom(stage) * 1.0001;

/** What is under the pixel `x`, `y` stays there. */
export function zoomed(shot: Shot, stage: Stage, factor: number, x: number, y: number): Camera {
  const next = shotOf({ ...shot, zoom: shot.zoom * factor }, stage);
  if (isWhole(next, stage)) return WHOLE;
  const row = shot.row + y / shot.down - y / next.down;
  return { zoom: next.zoom, row, col: shot.col + x / shot.across - x / next.across };
}

export function centred(shot: Shot, stage: Stage, { row, col }: Cell): Camera {
  const top = row + 0.5 - stage.height / shot.down / 2;
  return { zoom: shot.zoom, row: top, col: col + 0.5 - stage.width / shot.across / 2 };
}

/** The pixel at the middle of a cell. */
export const middleOf = (shot: Shot, { row, col }: Cell) => ({
  x: (col + 0.5 - shot.col) * shot.across,
  y: (row + 0.5 - shot.row) * shot.down,
});

export function isInView(shot: Shot, stage: Stage, cell: Cell): boolean {
  const { x, y } = middleOf(shot, cell);
  return x >= 0 && y >= 0 && x <= stage.width && y <= stage.height;
}

export function cellAt(shot: Shot, stage: Stage, x: number, y: number): Cell | null {
  const row = Math.floor(shot.row + y / shot.down);
  const col = Math.floor(shot.col + x / shot.across);
  return x >= 0 && y >= 0 && row < stage.rows && col < stage.cols ? { row, col } : null;
}

export function areaOf(shot: Shot, stage: Stage): Area {
  const [row, col] = [Math.floor(shot.row), Math.floor(shot.col)];
  // One more for the cell that is cut at each edge, whether or not it is, to keep the size steady.
  const rows = Math.ceil(stage.height / shot.down) + 1;
  return { row, col, rows, cols: Math.ceil(stage.width / shot.across) + 1 };
}

/** Round indices to label, from `start` to `end` and at least `gap` apart. */
export function ticks(start: number, end: number, gap: number): number[] {
  const power = 10 ** Math.floor(Math.log10(Math.max(gap, 1)));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= gap) ?? 10);
  const first = Math.ceil(start / step);
  const count = Math.max(0, Math.ceil(end / step) - first);
  return Array.from({ length: count }, (_, i) => (first + i) * step || 0);
}
