import { finding, program, reachable, showFinding } from "../../store";
import { whyNoFindings } from "./absence";
import type { Row } from "./rows";

export function Findings({ rows }: { rows: Row[] }) {
  if (rows.length === 0) return <p class="hint">{whyNoFindings(program.value, reachable.value)}</p>;
  return (
    <ul class="findings">
      {rows.map(({ owner, head, where }) => (
        <li key={`${owner.id} ${head.id}`}>
          <button
            type="button"
            aria-current={owner.id === program.value?.id && head.id === finding.value?.id}
            onClick={() => showFinding(owner.id, head.id)}
          >
            <span>Step {head.step}</span> <span class="mono clip">{head.summary}</span>{" "}
            <span class="mono muted clip">{head.op}</span>{" "}
            <span class="muted clip" title={where}>
              {where}
            </span>
          </button>
        </li>
      ))}
    </ul>
  );
}
