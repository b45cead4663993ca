import type { Sighting } from "../../api/types";
import { useShortcut } from "../../hooks/useShortcut";
import { baseName, formatNumber, formatShape, plural } from "../../lib/format";
import { clamp } from "../../lib/windowing";
import { selectedOp, selectOp, valuesOf } from "../../store";

interface Props {
  finding: string;
  sightings: Sighting[];
}

/** The ops from the culprit to the harm. */
export function Chain({ finding, sightings, omitted }: Props & { omitted: number }) {
  // A chain that spans steps can pass an op twice.
  const ops = [...new Set(sightings.map(({ op }) => op))];
  const move = (by: number) => {
    const op = ops[clamp(ops.indexOf(selectedOp.value ?? "") + by, 0, ops.length - 1)];
    if (op) selectOp(op, finding);
  };
  useShortcut("K", () => move(-1));
  useShortcut("J", () => move(1));
  return (
    <ol class="sightings" aria-label="Chain">
      {sightings.map((sighting, position) => (
        <Link key={position} finding={finding} sighting={sighting} />
      ))}
      {omitted > 0 && <li class="muted">without {plural(omitted, "op")} from its middle</li>}
    </ol>
  );
}

/** Other ops whose non-finite values met the culprit's. */
export function Candidates({ finding, sightings }: Props) {
  return (
    <ul class="sightings" aria-label="Other candidates">
      {sightings.map((sighting, position) => (
        <Link key={position} finding={finding} sighting={sighting} label={sighting.op} />
      ))}
    </ul>
  );
}

function Link(props: { finding: string; sighting: Sighting; label?: string }) {
  const { finding, sighting, label } = props;
  const { op, phase, step, line, index, number } = sighting;
  const place = line && `${baseName(line.file)}:${line.line}`;
  const element = index?.length && `at ${formatShape(index)}`;
  return (
    <li class="sighting">
      <button
        type="button"
        class="button mono"
        aria-pressed={selectedOp.value === op && valuesOf.value === finding}
        title={[op, element, phase, `step ${step}`, place].filter(Boolean).join(" · ")}
        onClick={() => selectOp(op, finding)}
      >
        {label ?? baseName(op)} <span class="warning">{formatNumber(number)}</span>
      </button>
    </li>
  );
}
