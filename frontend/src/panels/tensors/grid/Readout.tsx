import { api } from "../../../api/client";
import type { Choice, Part } from "../../../api/tensors";
import { useLatest } from "../../../hooks/useLatest";
import { formatShape } from "../../../lib/format";
import { cell, exactly, plane } from "./cells";
import { positionOf, toTensor } from "./positions";

interface Props {
  choice: Choice;
  stamp: string;
  part: Part;
  /** In the part. */
  position: number[] | null;
}

/** One element with all its digits: the one under the pointer, or else the selected one. */
export function Readout({ choice, stamp, part, position }: Props) {
  const at = position && plane(position, 0);
  const place = at && { index: at.leading.join() || undefined, row: at.row, col: at.col };
  const { data } = useLatest(api.tensor, place && { ...choice, ...place, rows: 1, cols: 1 }, stamp);
  const value = data?.view?.values[0]?.[0];
  if (!data?.view || value === undefined) return <span class="tensor-readout" />;
  const index = toTensor(part, positionOf(part.shape.length, data.view.index, data.view));
  const text = exactly(value, data.dtype);
  return (
    <span class="tensor-readout mono clip" title={text}>
      {formatShape(index)} = <b data-kind={cell(value, data.dtype).kind}>{text}</b>
    </span>
  );
}
