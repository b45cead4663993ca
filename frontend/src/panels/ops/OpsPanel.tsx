import "./ops.css";
import { useState } from "preact/hooks";
import type { OpsWindow } from "../../api/ops";
import { finding } from "../../store";
import { NoGraph } from "./NoGraph";
import { filter, GraphPicker, OpsFilters } from "./OpsFilters";
import { OpsTree } from "./OpsTree";
import { shownGraph } from "./shown";

export function OpsPanel({ program }: { program: string }) {
  const [summary, setSummary] = useState<Pick<OpsWindow, "matched" | "devices"> | null>(null);
  const graph = shownGraph.value?.id;
  return (
    <>
      <OpsFilters devices={summary?.devices ?? []} />
      {graph === undefined ? (
        <NoGraph />
      ) : (
        <OpsTree
          query={{ program, graph, finding: finding.value?.id, ...filter.value }}
          onLoad={setSummary}
        />
      )}
      <GraphPicker matched={graph === undefined ? undefined : summary?.matched} />
    </>
  );
}
