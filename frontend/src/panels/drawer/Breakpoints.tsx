import type { State } from "../../api/types";
import { formatCount, plural } from "../../lib/format";
import { changeConditions, changeGates, selectOp, takesGates } from "../../store";
import { Icon } from "../../ui/Icon";
import { IconButton } from "../../ui/IconButton";

export function Breakpoints({ gates, conditions }: Pick<State, "gates" | "conditions">) {
  if (gates.count + conditions.length === 0) {
    if (!takesGates.value) {
      return (
        <p class="hint">A recording cannot pause. Run the program with --debugger for that.</p>
      );
    }
    return (
      <p class="hint">
        None yet. Break at or watch an op with the buttons on its row, click a line number in the
        source, or keep a standing condition from the Until menu.
      </p>
    );
  }
  const unlisted = gates.count - gates.items.length;
  return (
    <ul class="chips">
      {conditions.map(({ condition, text, covers }) => (
        <li key={text} class="chip">
          <Icon name="until" />
          {text}
          <span class={covers ? "muted" : "warning"}>covers {plural(covers, "tensor")}</span>
          <IconButton
            icon="close"
            label={`Remove the condition: ${text}`}
            onClick={() => changeConditions({ remove: condition })}
          />
        </li>
      ))}
      {gates.items.map(({ tensor, op, state }) => (
        <li key={tensor} class="chip" data-gate={state}>
          <Icon name={state === "break" ? "dot" : "eye"} />
          <button type="button" class="link mono clip" onClick={() => selectOp(op)}>
            {tensor}
          </button>
          <IconButton
            icon="close"
            label={`Remove the ${state === "break" ? "breakpoint" : "watch"} on ${tensor}`}
            onClick={() => changeGates({ state: "off", tensors: [tensor] })}
          />
        </li>
      ))}
      {unlisted > 0 && <li class="muted">and {formatCount(unlisted)} more</li>}
      {gates.count > 1 && (
        <li class="clear">
          <button
            type="button"
            class="link"
            onClick={() => changeGates({ state: "off", all: true })}
          >
            Remove all gates
          </button>
        </li>
      )}
    </ul>
  );
}
