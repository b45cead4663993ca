// A tile from the server, made ready to draw.

import type { BadKind, Tile } from "../../../api/tensors";
import { themeColor } from "../../../theme";
import type { Cell } from "../grid/positions";
import { BAD_KINDS, paletteOf, type Range, rgbOf } from "./palette";

export interface Sign extends Cell {
  kind: BadKind;
}

export interface Picture {
  tile: Tile;
  codes: Uint8Array;
  /** A pixel for each block. */
  image: HTMLCanvasElement;
}

export function pictureOf(tile: Tile, range: Range, theme: "light" | "dark"): Picture {
  const bad = BAD_KINDS.map((kind) => rgbOf(themeColor(kind)));
  const palette = paletteOf(range, theme, bad);
  const text = atob(tile.codes);
  const codes = new Uint8Array(text.length);
  const data = new ImageData(tile.width, tile.height);
  const pixels = new Uint32Array(data.data.buffer);
  for (let i = 0; i < codes.length; i++) {
    codes[i] = text.charCodeAt(i);
    pixels[i] = palette[text.charCodeAt(i)] ?? 0;
  }
  const image = document.createElement("canvas");
  [image.width, image.height] = [tile.width, tile.height];
  image.getContext("2d")?.putImageData(data, 0, 0);
  return { tile, codes, image };
}

/**
 * For the kinds that are too common to have marks, one sign in each patch of `rows` by `cols`
 * blocks that holds any, amid those that it holds. A stray one far from the rest gets its own.
 */
export function commonSigns(tile: Tile, codes: Uint8Array, rows: number, cols: number): Sign[] {
  const marked = BAD_KINDS.map((kind) => tile.marks.some((mark) => mark.kind === kind));
  const patches = new Map<number, { kind: BadKind; y: number; x: number; count: number }>();
  // Counted from the matrix's corner, so that the signs hold still as the window pans.
  const [top, left] = [(tile.row / tile.block_rows) % rows, (tile.col / tile.block_cols) % cols];
  for (let i = 0; i < codes.length; i++) {
    const code = codes[i] ?? 0;
    const kind = code > 0 && code <= BAD_KINDS.length && BAD_KINDS[code - 1];
    if (!kind || marked[code - 1]) continue;
    const [y, x] = [Math.floor(i / tile.width), i % tile.width];
    const at = Math.floor((y + top) / rows) * (tile.width + 1) + Math.floor((x + left) / cols);
    const patch = patches.get(at * 4 + code) ?? { kind, y: 0, x: 0, count: 0 };
    if (patch.count++ === 0) patches.set(at * 4 + code, patch);
    patch.y += y;
    patch.x += x;
  }
  return [...patches.values()].map(({ kind, y, x, count }) => ({
    kind,
    row: tile.row + (y / count + 0.5) * tile.block_rows - 0.5,
    col: tile.col + (x / count + 0.5) * tile.block_cols - 0.5,
  }));
}
