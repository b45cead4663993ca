import { control, program, reachable } from "../../store";
import { orderObstacle } from "./capture";

const HINT =
  "While this is off, the program sends no new graph, unless you step through it or a gate, " +
  "condition or finding needs its ops";

/** The same switch as `collect_graphs()` in the program. */
export function CollectGraphs() {
  const on = program.value?.collects_graphs ?? true;
  const obstacle = orderObstacle(program.value, reachable.value);
  return (
    <label class="collect-graphs" title={obstacle ?? HINT}>
      <input
        type="checkbox"
        checked={on}
        disabled={obstacle !== null}
        onClick={(event) => {
          // The box shows what the server says, and nothing before.
          event.preventDefault();
          control({ action: "collect_graphs", on: !on });
        }}
      />
      <span class="clip">Collect graphs</span>
    </label>
  );
}
