import type { Output } from "../../api/ops";
import type { Overview } from "../../api/tensors";
import { changeGates, program } from "../../store";

type Reason = Exclude<Overview["state"], "stored">;

const REASONS: Record<Reason, string> = {
  unseen: "No value has been sent yet.",
  unsent: "The program sent only this value's health.",
  evicted: "This value was evicted to stay within --debugger_memory.",
  dropped: "This value was dropped, with its health, to stay within --debugger_memory.",
  incomparable: "No difference: the value before this one is not stored, or has another shape.",
  uninitialized: "Uninitialized: it gets a value when its initializer runs.",
  unsupported: "This type has no elements to show. For a variable, pick the op that reads it.",
};

// One sentence for every source that the page cannot ask: recordings, dumps and ungated sessions.
const NOT_WATCHED =
  "This value was not kept. Watch it in the program: with watch(tensor, name), or in a tf.compat.v1 session with tfdbg's WatchOptions.";

interface Props {
  state: Reason;
  output: Output;
  /** Whether watching it would bring the value. */
  watchable: boolean;
}

/** Why a tensor has no value, and how to get one. */
export function Absent({ state, output, watchable }: Props) {
  const live = program.value?.capabilities.includes("control") ?? false;
  const obtainable = live && watchable && ["unseen", "unsent", "evicted"].includes(state);
  const watch = () => changeGates({ state: "watch", tensors: [output.source] });
  return (
    <p class="hint absent">
      <span>
        {state === "unseen" && !live ? NOT_WATCHED : REASONS[state]}{" "}
        {obtainable && output.gate !== "off" && "One arrives when its op runs in a later step."}
      </span>
      {obtainable && output.gate === "off" && (
        <button type="button" class="button" onClick={watch}>
          Watch
        </button>
      )}
    </p>
  );
}
