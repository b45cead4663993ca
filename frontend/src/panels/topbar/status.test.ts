import { expect, test } from "vitest";
import type { Pause, Program } from "../../api/types";
import { statusOf } from "./status";

const STATE = { address: { host: "localhost", port: 6064 } };
const RUNNING = {
  status: "running",
  step: 3,
  goal: "until a NaN",
  pauses: [] as Pause[],
} as Program;

test("without a program, it tells loading, off and waiting apart", () => {
  expect(statusOf(null, null, true).headline).toBe("Loading");
  expect(statusOf({ address: null }, null, true).headline).toBe("Off");
  expect(statusOf(STATE, null, true).detail).toMatch("6064");
});

test("old state is not passed off as current", () => {
  expect(statusOf(STATE, RUNNING, true).detail).toBe("until a NaN · step 3");
  expect(statusOf(STATE, RUNNING, false).headline).toBe("Server unreachable");
});

test("a pause says why, where, and how many others there are", () => {
  const pause = { detail: "at a breakpoint", step: 0, phase: "backward" } as Pause;
  const { detail } = statusOf(
    STATE,
    { ...RUNNING, status: "paused", pauses: [pause, pause] },
    true,
  );
  expect(detail).toBe("at a breakpoint · step 0 · backward · 1 more paused");
});

const pausedOn = (pause: Partial<Pause>) =>
  statusOf(STATE, { ...RUNNING, status: "paused", pauses: [pause as Pause] }, true);

test("a pause on a replayed value says so", () => {
  expect(pausedOn({ replayed: true }).headline).toBe("Paused in a replay");
  expect(pausedOn({ replayed: false }).headline).toBe("Paused");
});

test("a pause on a finding says how far the program has run since", () => {
  const pause = { detail: "on a finding", finding: "a1" };
  expect(pausedOn({ ...pause, step: 3 }).detail).toBe("on a finding · step 3");
  expect(pausedOn({ ...pause, step: 1 }).detail).toBe("on a finding from step 1 · now at step 3");
});
