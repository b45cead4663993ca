// Positions of elements: in a tensor, in a slice of it, and in another tensor of the same op.

import type { Part } from "../../../api/tensors";
import { clamp } from "../../../lib/windowing";

type Placement = Pick<Part, "shape" | "origin" | "strides">;

/** An element of a tensor of some shape. */
export interface Spot {
  shape: number[];
  index: number[];
}

export interface Cell {
  row: number;
  col: number;
}

export function toTensor({ origin, strides }: Placement, position: number[]): number[] {
  return origin.map((start, axis) => {
    const at = strides.findIndex((stride) => stride.axis === axis);
    return start + (position[at] ?? 0) * (strides[at]?.step ?? 0);
  });
}

/** Null for an element that the slice leaves out. */
export function toPart(part: Placement, index: number[]): number[] | null {
  const position = part.strides.map(({ axis, step }) =>
    axis === null ? 0 : ((index[axis] ?? 0) - (part.origin[axis] ?? 0)) / step || 0,
  );
  const fits = position.every(
    (i, at) => Number.isInteger(i) && i >= 0 && i < (part.shape[at] ?? 0),
  );
  return fits && `${toTensor(part, position)}` === `${index}` ? position : null;
}

/** The tensor's own index at each place along one of the part's axes. Negative from the last. */
export function labeller({ origin, strides }: Placement, at: number): (place: number) => string {
  const stride = strides.at(at);
  if (!stride || stride.axis === null) return () => "";
  const start = origin[stride.axis] ?? 0;
  return (place) => String(start + place * stride.step);
}

/** A cell of the plane at `leading`, as a position in a part of this rank. */
export const positionOf = (rank: number, leading: number[], { row, col }: Cell) =>
  [...leading, row, col].slice(leading.length + 2 - rank);

/**
 * The element of `shape` that broadcasting pairs with `spot`, or null. Where it pairs with many,
 * `otherwise` picks among them, and without that there is no answer.
 */
export function linked(spot: Spot, shape: number[], otherwise?: number[]): number[] | null {
  const index = shape.map((size, axis) => {
    const theirs = spot.shape[axis + spot.shape.length - shape.length];
    if (theirs === size) return spot.index[axis + spot.shape.length - shape.length];
    if (size === 1) return 0;
    return (theirs ?? 1) === 1 && otherwise ? (otherwise[axis] ?? 0) : undefined;
  });
  return index.every((i) => i !== undefined) ? index : null;
}

// Their operands may happen to have the same shape, but equal positions have nothing in common.
const REARRANGING =
  /matmul|(^|[._]|add|b)mm|linear|conv(\d|olution)|einsum|transpose|permute|gather|sort|flip|roll|reverse/i;

export const keepsPositions = (opType: string) => !REARRANGING.test(opType);

/** Where a key moves the selection to, or null for another key. */
export function moved(from: Cell, key: string, size: Cell, page: number): Cell | null {
  const moves: Record<string, [number, number]> = {
    ArrowUp: [-1, 0],
    ArrowDown: [1, 0],
    ArrowLeft: [0, -1],
    ArrowRight: [0, 1],
    PageUp: [-page, 0],
    PageDown: [page, 0],
    Home: [0, -size.col],
    End: [0, size.col],
  };
  const move = moves[key];
  if (!move) return null;
  return {
    row: clamp(from.row + move[0], 0, size.row - 1),
    col: clamp(from.col + move[1], 0, size.col - 1),
  };
}
