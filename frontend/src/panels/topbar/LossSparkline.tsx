import { useState } from "preact/hooks";
import { api } from "../../api/client";
import { useQuery } from "../../hooks/useQuery";
import { formatNumber } from "../../lib/format";
import { wantsLog } from "../../lib/series";
import { stepRevision } from "../../store";
import { Plot } from "../../ui/Plot";

const POINTS = 80;

/** The loss so far, and its value at the last step or under the pointer. */
export function LossSparkline({ program }: { program: string }) {
  const [hovered, setHovered] = useState<number | null>(null);
  const query = { program, points: POINTS };
  const steps = useQuery(api.steps, query, stepRevision.value).data?.steps;
  const shown = steps?.[hovered ?? -1] ?? steps?.at(-1);
  if (!steps || !shown || shown.loss === null) return null;
  const values = steps.map(({ loss }) => loss);
  return (
    <div class="sparkline">
      <span class="muted">loss at {shown.step}</span>
      <Plot
        label={`Loss up to step ${steps.at(-1)?.step}`}
        x={[...steps.keys()]}
        lines={[{ values, color: "accent" }]}
        log={wantsLog(values)}
        bare
        height={26}
        onHover={setHovered}
      />
      <span class={typeof shown.loss === "string" ? "mono warning" : "mono"}>
        {formatNumber(shown.loss)}
      </span>
    </div>
  );
}
