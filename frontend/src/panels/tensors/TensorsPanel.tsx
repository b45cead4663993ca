import "./tensors.css";
import "./values.css";
import { api } from "../../api/client";
import type { OpDetail, Output } from "../../api/ops";
import { useQuery } from "../../hooks/useQuery";
import type { SelectedOp } from "../../hooks/useSelectedOp";
import { worst } from "../../lib/health";
import { revision, selectedOp } from "../../store";
import { Empty } from "../../ui/Empty";
import { shownState } from "../state/shown";
import { keepsPositions } from "./grid/positions";
import { SideBySide } from "./SideBySide";

export function TensorsPanel({ program, op }: { program: string; op: SelectedOp }) {
  const state = shownState.value;
  if (state?.program === program) return <StateTensors key={state.name} {...state} />;
  if (op.error) return <Empty title="The op did not load">{op.error}</Empty>;
  if (op.data) {
    const finding = op.query?.finding;
    return <OpTensors key={`${op.data.name} ${finding}`} {...{ program, finding }} op={op.data} />;
  }
  if (selectedOp.value) return <Empty title="Loading" />;
  return <Empty title="No op selected">Pick an op to see its inputs and outputs.</Empty>;
}

/** The element that the finding speaks of, or else the first bad one of a result. */
function useFocus(program: string, results: Output[], finding?: string) {
  const findings = useQuery(api.findings, finding ? { program } : null, finding ?? "");
  const found = findings.data?.findings.find(({ id }) => id === finding);
  const sightings = found ? [...found.chain, ...found.candidates] : [];
  const sighting = sightings.find((each) => results.some(({ tensor }) => tensor === each.tensor));
  const bad = results.find(({ tensor, health }) =>
    sighting ? tensor === sighting.tensor : worst(health),
  );
  const asks = bad && !sighting?.index ? { program, tensor: bad.tensor, finding } : null;
  const first = useQuery(api.tensorOverview, asks, JSON.stringify(bad));
  const index = sighting?.index ?? first.data?.part?.first_bad;
  return bad?.shape && index ? { tensor: bad.tensor, shape: bad.shape, index } : null;
}

function OpTensors({ program, op, finding }: { program: string; op: OpDetail; finding?: string }) {
  const focus = useFocus(program, op.outputs, finding);
  if (op.inputs.length + op.outputs.length === 0) {
    return <Empty title="No tensors">{op.name} neither takes nor gives a value.</Empty>;
  }
  // An op that only stands for compiled code never runs, so it cannot pause.
  const hasGate = !(finding && op.type === "compiled");
  return (
    <SideBySide
      {...{ program, finding, focus }}
      left={op.inputs.map((output) => ({ role: "input", output, hasGate: true }))}
      right={op.outputs.map((output) => ({ role: "output", output, hasGate }))}
      linking={keepsPositions(op.type)}
      forHistory={op.type === "watch"}
    >
      <h2 class="mono clip" title={`${op.name}\n${op.device}`}>
        {op.name}
      </h2>
      <span class="muted clip">
        {op.type} · {op.phase}
      </span>
    </SideBySide>
  );
}

/** A parameter beside its gradient, or a buffer by itself. */
function StateTensors({ program, name }: { program: string; name: string }) {
  const { data, error } = useQuery(api.modelState, { program, name }, revision.value);
  const focus = useFocus(program, data?.rows ?? []);
  if (error) return <Empty title="The state did not load">{error}</Empty>;
  if (!data) return <Empty title="Loading" />;
  if (data.rows.length === 0) {
    return <Empty title={name}>The program hands this over only while it is paused.</Empty>;
  }
  const operands = data.rows.map((row) => ({ role: row.kind, output: row, hasGate: row.has_gate }));
  return (
    <SideBySide
      key={operands.length}
      {...{ program, focus }}
      left={operands.slice(0, -1)}
      right={operands.slice(-1)}
      linking
    >
      <h2 class="mono clip" title={name}>
        {name}
      </h2>
    </SideBySide>
  );
}
