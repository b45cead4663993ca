import type { FindingHead } from "../../api/types";
import { namedRanks } from "../../lib/jobs";
import { isLive } from "../../lib/programs";
import { job, program, showFinding, state } from "../../store";

/** Where a value that came by a collective began. */
export function Origin({ origin }: Pick<FindingHead, "origin">) {
  if (!origin) {
    const silent = job.value ? job.value.size - job.value.programs.length : 1;
    return (
      <>
        No rank has reported where it began{job.value && isLive(job.value) && ", so far"}.{" "}
        {silent > 0 && "Run every rank under the debugger, with one logdir or one side port."}
      </>
    );
  }
  const owner = state.value?.programs.find(({ id }) => id === origin.program);
  const head = owner?.findings.find(({ id }) => id === origin.finding);
  return (
    <button type="button" class="link" onClick={() => showFinding(origin.program, origin.finding)}>
      It began on rank {origin.rank}, at step {head?.step}:{" "}
      <span class="mono">{head?.summary}</span>
    </button>
  );
}

/** Which ranks share the fault that began here. Empty outside a job. */
export function reach({ id }: FindingHead): string {
  const fault = job.value?.faults.find((f) => f.program === program.value?.id && f.finding === id);
  if (!fault) return "";
  const others = fault.received.length > 0 ? `, and reached ${namedRanks(fault.received)}` : "";
  return `It began on ${namedRanks(fault.ranks)}${others}.`;
}
