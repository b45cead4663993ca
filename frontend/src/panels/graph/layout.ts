// Where each node, open scope and edge of a drawing goes.

import { layout as dagre, Graph } from "@dagrejs/dagre";
import type { Drawing, GraphEdge, Row } from "../../api/ops";
import { clamp } from "../../lib/windowing";
import { shortType } from "../ops/tree";
import { arc, type Box, centreOf, curve, type Point } from "./geometry";

const NODE_HEIGHT = 38;
const HEADER_HEIGHT = 18;
const WEIGHTS = { major: 1, chain: 8, below: 1 };

export interface Layout {
  all: Box;
  /** By key: the nodes, and the headers of the open scopes. */
  boxes: Map<string, Box>;
  /** By key: the whole of each open scope. */
  frames: Map<string, Box>;
  /** An SVG path for each edge. */
  paths: string[];
}

/** An op and a scope can have the same name. A scope keeps its key as it opens. */
export const keyOf = ({ kind, name }: Pick<Row, "kind" | "name">) => `${kind} ${name}`;

/** Equal for drawings with the same layout, so that new values and gates move nothing. */
export const shapeOf = ({ nodes, edges }: Drawing) => JSON.stringify([nodes.map(keyOf), edges]);

function widthOf(node: Row): number {
  const detail =
    node.kind === "op" ? shortType(node).length * 6 + 76 : 140 + 6 * String(node.ops).length;
  return Math.round(clamp(Math.max(node.label.length * 7 + 72, detail), 136, 240));
}

export function layOut({ nodes, groups, edges }: Drawing): Layout {
  const graph = new Graph({ compound: true });
  graph.setGraph({ nodesep: 14, edgesep: 10, ranksep: groups.length ? 40 : 28 });
  // Names are the user's text, so dagre gets numbers.
  const ids = new Map(groups.map(({ name }, index) => [name, `g${index}`]));
  const add = (id: string, parent: string, size: object) => {
    graph.setNode(id, size);
    const around = ids.get(parent);
    if (around) graph.setParent(id, around);
  };
  for (const [index, { parent }] of groups.entries()) add(`g${index}`, parent, {});
  for (const [index, node] of nodes.entries()) {
    add(`n${index}`, node.parent, { width: widthOf(node), height: NODE_HEIGHT });
  }
  for (const { from, to, kind } of edges) {
    if (kind === "below" && graph.hasEdge(`n${from}`, `n${to}`)) continue;
    if (kind !== "minor" && kind !== "leap") {
      graph.setEdge(`n${from}`, `n${to}`, { weight: WEIGHTS[kind] });
    }
  }
  dagre(graph);

  function boxOf(id: string): Box {
    const { x, y, width, height } = graph.node(id);
    return { x: x - width / 2, y: y - height / 2, width, height };
  }

  function pathOf({ from, to }: GraphEdge): string {
    const [source, target] = [boxOf(`n${from}`), boxOf(`n${to}`)];
    const points: Point[] | undefined = graph.edge(`n${from}`, `n${to}`)?.points;
    return points ? curve(attached(points, source, target)) : arc(source, target);
  }

  const frames = new Map(groups.map((group, index) => [keyOf(group), boxOf(`g${index}`)]));
  const boxes = new Map(nodes.map((node, index) => [keyOf(node), boxOf(`n${index}`)]));
  for (const [key, frame] of frames) boxes.set(key, { ...frame, height: HEADER_HEIGHT });
  const { width = 0, height = 0 } = graph.graph();
  return { all: { x: 0, y: 0, width, height }, boxes, frames, paths: edges.map(pathOf) };
}

/** Dagre aims edges at centres, through any side. These end on the top or the bottom. */
function attached(points: Point[], source: Box, target: Box): Point[] {
  const down = target.y > source.y;
  const port = (box: Box, bottom: boolean, towards: Point): Point => {
    const { x } = centreOf(box);
    const reach = box.width / 2 - 12;
    return {
      x: x + clamp((towards.x - x) / 3, -reach, reach),
      y: box.y + (bottom ? box.height : 0),
    };
  };
  // Between neighbouring rows, one bend is smoother than two.
  const between = points.length > 3 ? points.slice(1, -1) : [];
  const start = port(source, down, between[0] ?? centreOf(target));
  return [start, ...between, port(target, !down, between.at(-1) ?? centreOf(source))];
}
