import type { OpsQuery } from "../../api/ops";
import { MAX_PATTERN } from "../../api/request";
import type { Phase } from "../../api/types";
import { formatCount, plural } from "../../lib/format";
import { chosenGraph, graph, program, saved } from "../../store";

const PHASES: Phase[] = ["input", "forward", "backward", "optimizer", "state"];

type Filter = Pick<OpsQuery, "text" | "phase" | "device" | "non_finite">;

export const filter = saved<Filter>("filter", {});

function narrow(key: keyof Filter, value: string | boolean) {
  filter.value = { ...filter.value, [key]: value || undefined };
}

export function OpsFilters({ devices }: { devices: string[] }) {
  const { text = "", phase = "", device = "", non_finite = false } = filter.value;
  // A device that this graph lacks stays listed, or its filter could not be taken off.
  const choices = device && !devices.includes(device) ? [...devices, device] : devices;
  return (
    <div class="toolbar ops-filters">
      <input
        type="search"
        aria-label="Filter ops"
        maxLength={MAX_PATTERN}
        placeholder="Filter ops"
        title="Part of a name or of a type. Every word must match."
        value={text}
        onInput={(event) => narrow("text", event.currentTarget.value)}
      />
      <select
        aria-label="Phase"
        value={phase}
        onChange={(event) => narrow("phase", event.currentTarget.value)}
      >
        <option value="">All phases</option>
        {PHASES.map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
      {(choices.length > 1 || device) && (
        <select
          aria-label="Device"
          value={device}
          onChange={(event) => narrow("device", event.currentTarget.value)}
        >
          <option value="">All devices</option>
          {choices.map((name) => (
            <option key={name} value={name}>
              {name.replace(/.*\/device:/, "")}
            </option>
          ))}
        </select>
      )}
      <button
        type="button"
        class="button"
        aria-pressed={non_finite}
        title="Only ops whose latest value holds a NaN or an infinity"
        onClick={() => narrow("non_finite", !non_finite)}
      >
        Non-finite
      </button>
    </div>
  );
}

export function GraphPicker({ matched }: { matched?: number }) {
  const graphs = program.value?.graphs ?? [];
  const shown = graphs.find(({ id }) => id === graph.value);
  const count =
    shown && matched !== undefined && matched < shown.ops ? `${formatCount(matched)} of ` : "";
  return (
    <div class="toolbar ops-footer">
      <span class="muted">{shown && count + plural(shown.ops, "op")}</span>
      {graphs.some(({ id }) => id !== program.value?.graph) && (
        <select
          aria-label="Graph"
          value={shown?.id === chosenGraph.value ? shown.id : ""}
          onChange={(event) => {
            chosenGraph.value = event.currentTarget.value || null;
          }}
        >
          <option value="">Graph of the current step</option>
          {graphs.map(({ id, label }) => (
            <option key={id} value={id}>
              {label}
            </option>
          ))}
        </select>
      )}
    </div>
  );
}
