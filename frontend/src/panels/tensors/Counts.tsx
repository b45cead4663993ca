import type { SearchQuery } from "../../api/tensors";
import type { Health } from "../../api/types";
import { formatCount } from "../../lib/format";
import { LABELS } from "../../lib/health";
import { HealthBar } from "../../ui/Health";

const SIGNS = { nan: "×", pos_inf: "+", neg_inf: "−", zero: "" };
const KINDS = Object.keys(SIGNS) as (keyof typeof SIGNS)[];

interface Props {
  health: Health;
  /** Left out where there are no elements to go to. */
  onSeek?: (kind: SearchQuery["kind"], backward: boolean) => void;
}

/** How many there are of each special kind, beside the sign that the heat map gives it. */
export function Counts({ health, onSeek }: Props) {
  return (
    <div class="tensor-counts">
      <HealthBar health={health} />
      {KINDS.filter((kind) => health[kind] > 0).map((kind) => (
        <button
          key={kind}
          type="button"
          disabled={!onSeek}
          title={onSeek && `Go to the next ${LABELS[kind]}. With Shift, the previous.`}
          onClick={({ shiftKey }) => onSeek?.(kind, shiftKey)}
        >
          <span class="tensor-sign" data-kind={kind} data-sign={SIGNS[kind]} aria-hidden="true" />
          <b>{formatCount(health[kind])}</b> {LABELS[kind]}
        </button>
      ))}
    </div>
  );
}
