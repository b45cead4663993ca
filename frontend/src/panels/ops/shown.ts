import { computed } from "@preact/signals";
import { graph, program } from "../../store";

/** The graph to list and draw, unless there is none or it is still empty. */
export const shownGraph = computed(() =>
  program.value?.graphs.find(({ id, ops }) => id === graph.value && ops > 0),
);
