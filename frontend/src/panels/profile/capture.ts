import type { ProfileHead, Program } from "../../api/types";
import { obstacle } from "../../lib/controls";

export const isUnderWay = (profile: ProfileHead | null | undefined) =>
  profile?.stage === "waiting" || profile?.stage === "running";

/** Why the program takes no order to profile or to collect graphs, or null if it does. */
export function orderObstacle(program: Program | null, reachable: boolean): string | null {
  const general = obstacle("profile", program, reachable);
  if (general !== null || program?.capabilities.includes("profile")) return general;
  return program?.capabilities.includes("diagnose")
    ? "A stock TensorFlow client cannot be asked for this"
    : "The program's tb-debugger-plugin is too old for this";
}

export function profileObstacle(program: Program | null, reachable: boolean): string | null {
  const busy = isUnderWay(program?.profile) ? "A profile is being captured" : null;
  return orderObstacle(program, reachable) ?? busy;
}

export function formatSeconds(seconds: number): string {
  const [size, unit] =
    seconds >= 0.9995 ? [1, "s"] : seconds >= 0.0009995 ? [1e-3, "ms"] : [1e-6, "µs"];
  const number = seconds / size;
  return `${number >= 100 ? Math.round(number) : Number(number.toPrecision(3))} ${unit}`;
}
