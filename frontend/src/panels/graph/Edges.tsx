import type { Signal } from "@preact/signals";
import type { Drawing } from "../../api/ops";
import { keyOf, type Layout } from "./layout";

interface Props {
  drawing: Drawing;
  layout: Layout;
  /** Keys of the nodes whose edges stand out, the minor ones included. */
  selected: string;
  hovered: Signal<string | null>;
}

const TONES = ["plain", "near", "chain"] as const;

export function Edges({ drawing, layout, selected, hovered }: Props) {
  const near = drawing.nodes.map((node) => [selected, hovered.value].includes(keyOf(node)));
  const edges = drawing.edges.flatMap(({ from, to, kind }, index) => {
    const isNear = near[from] || near[to];
    if (kind === "below" || (kind === "minor" && !isNear)) return [];
    const tone = kind === "chain" || kind === "leap" ? "chain" : isNear ? "near" : "plain";
    return [{ index, kind, tone }];
  });
  return (
    <svg class="graph-edges" width={layout.all.width} height={layout.all.height} aria-hidden="true">
      {TONES.map((tone) => (
        <g key={tone} data-tone={tone}>
          <marker
            id={`graph-arrow-${tone}`}
            markerUnits="userSpaceOnUse"
            markerWidth="8"
            markerHeight="8"
            refX="7"
            refY="4"
            orient="auto"
          >
            <polygon points="0,0.5 8,4 0,7.5" />
          </marker>
          {edges
            .filter((edge) => edge.tone === tone)
            .map(({ index, kind }) => (
              <path
                key={index}
                d={layout.paths[index]}
                data-edge={kind}
                marker-end={`url(#graph-arrow-${tone})`}
              />
            ))}
        </g>
      ))}
    </svg>
  );
}
