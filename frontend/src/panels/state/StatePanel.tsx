import "./state.css";
import { useState } from "preact/hooks";
import { api } from "../../api/client";
import { MAX_PATTERN } from "../../api/request";
import type { StateKind } from "../../api/tensors";
import { useQuery } from "../../hooks/useQuery";
import { formatCount } from "../../lib/format";
import { changeGates, program as current, revision, saved } from "../../store";
import { Empty } from "../../ui/Empty";
import { adviceOn } from "./advice";
import { StateList } from "./StateList";

const KINDS: Record<StateKind, string> = {
  parameter: "Parameters",
  gradient: "Gradients",
  buffer: "Buffers",
  optimizer: "Optimizer",
};

interface Filter {
  text?: string;
  kind?: StateKind;
  non_finite?: boolean;
}

const filter = saved<Filter>("state filter", {});

export function StatePanel({ program }: { program: string }) {
  const [span, setSpan] = useState({ start: 0, end: 100 });
  const query = { program, ...filter.value, offset: span.start, limit: span.end - span.start };
  const { data, error } = useQuery(api.modelState, query, revision.value);
  if (error) return <Empty title="The state did not load">{error}</Empty>;
  if (!data || !current.value) return <Empty title="Loading" />;
  const advice = adviceOn(current.value, data);
  if (data.total === 0) return <Empty title="No state is known">{advice}</Empty>;

  function narrow(change: Filter) {
    filter.value = { ...filter.value, ...change };
  }

  const canWatch = current.value.capabilities.includes("control") && data.unwatched.length > 0;
  return (
    <>
      <div class="toolbar state-filters">
        <input
          type="search"
          aria-label="Filter state"
          maxLength={MAX_PATTERN}
          placeholder="Filter by name"
          spellcheck={false}
          value={filter.value.text ?? ""}
          onInput={({ currentTarget }) => narrow({ text: currentTarget.value })}
        />
        <select
          aria-label="Kind of state"
          value={filter.value.kind ?? ""}
          onChange={({ currentTarget }) =>
            narrow({ kind: (currentTarget.value as StateKind) || undefined })
          }
        >
          <option value="">All kinds</option>
          {Object.entries(KINDS).map(([kind, label]) => (
            <option key={kind} value={kind}>
              {label}
            </option>
          ))}
        </select>
        <button
          type="button"
          class="button"
          aria-label="Non-finite state"
          aria-pressed={filter.value.non_finite ?? false}
          onClick={() => narrow({ non_finite: !filter.value.non_finite })}
        >
          Non-finite {data.non_finite > 0 && <b class="warning">{formatCount(data.non_finite)}</b>}
        </button>
      </div>
      {advice && (
        <p class="hint state-advice">
          {advice}
          {canWatch && (
            <button
              type="button"
              class="button"
              onClick={() => changeGates({ state: "watch", tensors: data.unwatched })}
            >
              Watch these
            </button>
          )}
        </p>
      )}
      {data.matched === 0 ? (
        <Empty title="Nothing matches">
          <button
            type="button"
            class="button"
            onClick={() => {
              filter.value = {};
            }}
          >
            Clear the filter
          </button>
        </Empty>
      ) : (
        <StateList program={program} state={data} onSpan={setSpan} />
      )}
    </>
  );
}
