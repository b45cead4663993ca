import { isLive } from "../../lib/programs";
import { control, obstacleTo, program } from "../../store";
import { Empty } from "../../ui/Empty";

/** Why there are no ops to list or draw, and how to get some. */
export function NoGraph() {
  const now = program.value;
  if (now?.collects_graphs === false) {
    return (
      <Empty title="Collecting graphs is off">
        Ops appear with the first step after it is turned on.
        {now.capabilities.includes("profile") && (
          <button
            type="button"
            class="button"
            onClick={() => control({ action: "collect_graphs", on: true })}
          >
            Turn it on
          </button>
        )}
      </Empty>
    );
  }
  // A stock client sends its graph before the step. A probe learns it by running the step.
  if (now?.framework === "tensorflow") {
    return (
      <Empty title="No graph for this step">
        A program sends its graph once. Restart it to see its ops here.
      </Empty>
    );
  }
  if (obstacleTo("next_step") === null) {
    return (
      <Empty title="No op has run yet">
        Ops appear as the program runs them.
        <button type="button" class="button" onClick={() => control({ action: "next_step" })}>
          Run one step
        </button>
      </Empty>
    );
  }
  return now && isLive(now) ? (
    <Empty title="No ops yet">They appear once the program has run a step, or at a pause.</Empty>
  ) : (
    <Empty title="No ops were recorded">
      Run the program again, and let it finish at least one step.
    </Empty>
  );
}
