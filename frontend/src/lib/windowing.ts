// The arithmetic of long lists of equal rows, of which only a window is drawn or fetched.

/** From `start` up to but not including `end`. */
export interface Span {
  start: number;
  end: number;
}

const OVERSCAN = 10;

export const clamp = (value: number, low: number, high: number) =>
  Math.max(low, Math.min(high, value));

export const indices = ({ start, end }: Span) =>
  Array.from({ length: Math.max(0, end - start) }, (_, i) => start + i);

export function visibleRows(top: number, height: number, row: number, total: number): Span {
  return {
    start: clamp(Math.floor(top / row) - OVERSCAN, 0, total),
    end: clamp(Math.ceil((top + height) / row) + OVERSCAN, 0, total),
  };
}

/** `span` widened to whole pages, so that a small scroll asks for nothing new. */
export function paged({ start, end }: Span, page: number, most: number): Span {
  const first = Math.floor(start / page) * page;
  return { start: first, end: clamp(Math.ceil(end / page) * page, first + page, first + most) };
}

/** The scroll position that shows row `index`: unchanged if it is in view, or else centred. */
export function scrollToShow(index: number, row: number, top: number, height: number): number {
  const y = index * row;
  return y >= top && y + row <= top + height ? top : Math.max(0, y - (height - row) / 2);
}
