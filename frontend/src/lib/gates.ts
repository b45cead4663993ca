import type { Output } from "../api/ops";
import type { GateState } from "../api/types";

export type Gate = GateState | "mixed";

export function commonGate(outputs: Pick<Output, "gate">[]): Gate {
  const first = outputs[0]?.gate ?? "off";
  return outputs.every(({ gate }) => gate === first) ? first : "mixed";
}

export const toggled = (gate: Gate, wanted: GateState): GateState =>
  gate === wanted ? "off" : wanted;
