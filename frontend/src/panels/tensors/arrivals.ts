import { computed } from "@preact/signals";
import { revision, state } from "../../store";

/** Changes when values may have arrived, those of the program's own `watch` included. */
export const arrivals = computed(() => {
  const memory = state.value?.memory;
  return [revision.value, memory?.used, memory?.evicted].join();
});
