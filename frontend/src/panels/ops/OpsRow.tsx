import type { OpRow, Row, ScopeRow } from "../../api/ops";
import type { GateState } from "../../api/types";
import { formatCount, formatShape, plural } from "../../lib/format";
import { pause, selectedOp, shownStep, takesGates } from "../../store";
import { CulpritTag } from "../../ui/CulpritTag";
import { GateToggles } from "../../ui/GateToggles";
import { HealthBar, HealthFlag } from "../../ui/Health";
import { Icon } from "../../ui/Icon";
import { gateOf, hasGate, leadingOutput, ROW_HEIGHT, shortType } from "./tree";

const BLAME = { culprit: "The finding's culprit", chain: "On the finding's chain" };

interface Props {
  row: Row;
  index: number;
  underCursor: boolean;
  onGate: (state: GateState) => void;
  onClick: () => void;
}

export function OpsRow({ row, index, underCursor, onGate, onClick }: Props) {
  const isOp = row.kind === "op";
  return (
    // biome-ignore lint/a11y/useFocusableInteractive lint/a11y/useKeyWithClickEvents: the tree holds the focus and the keys
    <div
      id={`op-row-${index}`}
      class="ops-row"
      role="treeitem"
      aria-label={isOp ? row.name : `Scope ${row.name}`}
      aria-level={row.depth + 1}
      aria-expanded={isOp ? undefined : row.open}
      aria-selected={isOp && row.name === selectedOp.value}
      aria-current={isOp && row.name === pause.value?.op}
      aria-description={row.blame ? BLAME[row.blame] : undefined}
      data-blame={row.blame}
      data-cursor={underCursor}
      style={{ top: `${index * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px`, "--depth": row.depth }}
      onClick={onClick}
    >
      {hasGate(row) && takesGates.value ? (
        <GateToggles name={row.name} gate={gateOf(row)} onChange={onGate} tabIndex={-1} />
      ) : (
        <span class="gates" />
      )}
      {isOp ? <Op {...row} /> : <Scope {...row} />}
    </div>
  );
}

function Scope({ name, label, open, ops, non_finite, blame }: ScopeRow & Row) {
  return (
    <>
      <span class="ops-name scope clip" title={name}>
        <Icon name={open ? "down" : "right"} />
        {label}
      </span>
      {blame === "culprit" && !open && <CulpritTag />}
      {non_finite > 0 && <span class="warning">{formatCount(non_finite)} non-finite</span>}
      <span class="muted">{plural(ops, "op")}</span>
    </>
  );
}

function Op({ name, label, type, phase, device, outputs, blame }: OpRow & Row) {
  const output = leadingOutput({ outputs });
  const health = output?.health ?? null;
  const stale = output && shownStep.value !== null && output.step !== shownStep.value;
  return (
    <>
      <span class="ops-name clip" title={`${name}\n${type}, ${phase}\n${device}`}>
        {label} <span class="muted">{shortType({ type })}</span>
      </span>
      {blame === "culprit" && <CulpritTag />}
      <HealthFlag health={health} />
      <span class="muted mono clip" title={output?.dtype ?? undefined}>
        {output?.shape && formatShape(output.shape)}
        {outputs.length > 1 && ` +${outputs.length - 1}`}
      </span>
      {output && <HealthBar health={health} earlier={stale ? output.step : null} />}
    </>
  );
}
