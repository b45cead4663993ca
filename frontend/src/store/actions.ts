// What the user can ask of the server. Each says whether it worked.

import { api } from "../api/client";
import type { Command, ConditionChange, GateChange } from "../api/types";
import { obstacle } from "../lib/controls";
import { job, program } from "./selection";
import { change, reachable } from "./server";

export async function control(command: Command): Promise<boolean> {
  return program.value !== null && change(api.control(program.value.id, command));
}

/** Why a run control cannot work now, or null if it can. */
export const obstacleTo = (action: Command["action"]) =>
  obstacle(action, program.value, reachable.value, job.value);

export const changeGates = (gates: GateChange) => change(api.gates(gates));

export const changeConditions = (conditions: ConditionChange) => change(api.conditions(conditions));
