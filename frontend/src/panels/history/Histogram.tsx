import { api } from "../../api/client";
import type { Choice } from "../../api/tensors";
import type { Health } from "../../api/types";
import { useLatest } from "../../hooks/useLatest";
import { formatCount, formatNumber, plural } from "../../lib/format";
import { deviation } from "../../lib/health";

function Statistics({ health }: { health: Health }) {
  const { min, max, mean } = health;
  return (
    <dl class="statistics" title="Of the finite elements">
      {Object.entries({ min, max, mean, std: deviation(health) }).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt> <dd>{value === null ? "none" : formatNumber(value)}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Histogram({ choice, stamp }: { choice: Choice; stamp: string }) {
  const { data, error } = useLatest(api.tensorHistogram, choice, stamp);
  const { health, bins = [] } = data ?? {};
  const most = Math.max(...bins.map(({ elements }) => elements));
  const [first, last] = [bins[0], bins.at(-1)];
  return (
    <div class="histogram">
      {first && last ? (
        <figure aria-label="Histogram of the finite elements">
          <div class="bars">
            {bins.map(({ low, high, elements }, at) => (
              <span
                key={at}
                data-kind={binKind(low, high)}
                title={`${spanText(low, high)}: ${plural(elements, "element")}`}
                // One outlier must still show.
                style={{ "--height": elements ? `max(2px, ${(100 * elements) / most}%)` : "0px" }}
              />
            ))}
          </div>
          <figcaption>
            <span>{formatNumber(first.low)}</span>
            <span>tallest: {formatCount(most)}</span>
            <span>{formatNumber(last.high)}</span>
          </figcaption>
        </figure>
      ) : (
        <p class="hint">{error ?? (data ? whyEmpty(data.health) : "Loading…")}</p>
      )}
      {health && health.min !== null && <Statistics health={health} />}
    </div>
  );
}

function binKind(low: number, high: number): string {
  if (low === 0 && high === 0) return "zero";
  return low / 2 + high / 2 < 0 ? "negative" : "positive";
}

const spanText = (low: number, high: number) =>
  low === high ? formatNumber(low) : `${formatNumber(low)} to ${formatNumber(high)}`;

function whyEmpty(health: Health | null): string {
  if (!health) return "There are no numbers to count. Click another tensor, or watch this one.";
  return health.min === null ? "No element is finite." : "Only this value's health is kept.";
}
