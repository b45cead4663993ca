// When the panels should fetch again.

import { computed, effect, signal } from "@preact/signals";
import { program } from "./selection";
import { reachable, state } from "./server";

/** A program that is being stepped runs for less than this, and is not worth a fetch meanwhile. */
const SETTLE_MS = 400;

const latest = computed(() => {
  const { version, memory, gates, conditions } = state.value ?? {};
  const { status, step } = program.value ?? {};
  const running = status === "running" || status === "waiting";
  const keepsValues = !running || gates?.count || conditions?.length;
  const coarse = [reachable.value, version, status].join();
  const fine = keepsValues ? [coarse, step, memory?.used, memory?.evicted].join() : coarse;
  return { running, coarse, fine, step };
});

const settled = signal(latest.peek());
let timer: number | undefined;

function settle() {
  clearTimeout(timer);
  timer = undefined;
  settled.value = latest.peek();
}

effect(() => {
  if (latest.value.running) timer ??= setTimeout(settle, SETTLE_MS);
  else settle();
});

/** Changes when the program stops or starts, or gates change. For data that is costly to fetch. */
export const coarseRevision = computed(() => settled.value.coarse);

/** Changes also when new values may have arrived. Steps that keep no value leave it alone. */
export const revision = computed(() => settled.value.fine);

/** Changes also with the step. */
export const stepRevision = computed(() => `${settled.value.coarse} ${settled.value.step}`);
