import type { Choice, Part } from "../../../api/tensors";
import type { Cell } from "./positions";

/** What both the numbers and the heat map are given, to show one plane of a tensor. */
export interface PlaneProps {
  choice: Choice;
  /** Changes when the value does. */
  stamp: string;
  part: Part;
  dtype: string | null;
  /** The plane's position on the axes before the last two. */
  leading: number[];
  selected: Cell | null;
  /** Grows when the selection should be brought to the centre. */
  jumps: number;
  onSelect: (cell: Cell) => void;
  onHover: (cell: Cell | null) => void;
}
