import type { Output } from "../../api/ops";
import type { Choice } from "../../api/tensors";

/** One of the tensors that sit side by side. */
export interface Operand {
  /** `input`, `output`, or a kind of state. */
  role: string;
  output: Output;
  hasGate: boolean;
}

/** What the user has chosen to see of an operand. */
export type Lens = Pick<Choice, "slice" | "time" | "difference">;

export function choiceOf(program: string, output: Output, lens: Lens, finding?: string): Choice {
  const { slice, time, difference } = lens;
  if (time === undefined) return { program, tensor: output.tensor, finding, slice };
  // An input as its op was given it has no history, but the output that it comes from does.
  return { program, tensor: output.source, slice, time, difference };
}
