import { useState } from "preact/hooks";
import type { Finding } from "../../api/types";
import { formatNumber } from "../../lib/format";
import { wantsLog } from "../../lib/series";
import { Plot } from "../../ui/Plot";
import { measuresOf } from "./measures";

/** The steps before the harm. Pointing at one shows its numbers in every plot. */
export function LeadUp({ leadUp, harmStep }: { leadUp: Finding["lead_up"]; harmStep: number }) {
  const [hovered, setHovered] = useState<number | null>(null);
  const { x, measures } = measuresOf(leadUp.steps, harmStep);
  const harm = x.indexOf(harmStep);
  return (
    <figure class="lead-up" data-plots={measures.length}>
      <div class="plots">
        {measures.map(({ title, values }) => {
          const value =
            hovered === null ? values.findLast((each) => each !== undefined) : values[hovered];
          return (
            <div key={title}>
              <p class="clip">
                <span class="muted">{title}</span> {value == null ? "" : formatNumber(value)}
              </p>
              <Plot
                label={`${title} before the finding`}
                x={x}
                lines={[{ values, color: "accent" }]}
                log={wantsLog(values)}
                height={68}
                marked={hovered ?? (harm < 0 ? undefined : harm)}
                onHover={setHovered}
              />
            </div>
          );
        })}
      </div>
      <figcaption>{leadUp.sentence}</figcaption>
    </figure>
  );
}
