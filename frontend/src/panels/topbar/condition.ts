import type { Condition } from "../../api/types";

export const NON_FINITE_TESTS = { non_finite: "NaN or infinity", nan: "NaN", inf: "Infinity" };
export const STATISTICS = ["max", "min", "range", "mean", "std"] as const;

/** The form's fields, as typed. */
export interface Draft {
  test: string;
  side: string;
  value: string;
  name: string;
  op_type: string;
}

/** The server checks the values, and says what is wrong with them. */
export function conditionOf({ test, side, value, name, op_type }: Draft): Condition {
  const condition: Condition = { test: test as Condition["test"] };
  if (!(test in NON_FINITE_TESTS) && value.trim()) {
    condition[side === "below" ? "below" : "above"] = Number(value);
  }
  if (name.trim()) condition.name = name.trim();
  if (op_type.trim()) condition.op_type = op_type.trim();
  return condition;
}
