import type { Job, Program, State } from "../api/types";
import { formatCount } from "./format";

export type Listing = Pick<State, "programs" | "jobs">;

export const jobOf = (program: Program | null, jobs: Job[]) =>
  jobs.find(({ id }) => id === program?.job) ?? null;

/** One program for each entry of the menu. A job's is the rank to look at first. */
export function entries({ programs, jobs }: Listing): Program[] {
  const leads = new Set(jobs.map(({ lead }) => lead));
  return programs.filter(({ id, job }) => !job || leads.has(id));
}

/** "rank 3", "ranks 0 and 2", or for many their number. */
export function namedRanks(ranks: number[]): string {
  if (ranks.length === 1) return `rank ${ranks[0]}`;
  if (ranks.length > 3) return `${formatCount(ranks.length)} ranks`;
  return `ranks ${ranks.slice(0, -1).join(", ")} and ${ranks.at(-1)}`;
}

/** Seconds as m:ss or h:mm:ss, rounded down. */
export function formatCountdown(seconds: number): string {
  const whole = Math.max(0, Math.floor(seconds));
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const parts = hours ? [hours, minutes, whole % 60] : [minutes, whole % 60];
  return parts.map((part, place) => String(part).padStart(place ? 2 : 1, "0")).join(":");
}
