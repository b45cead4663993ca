// Which scopes are open, and which part of a large graph is drawn.

import type { Drawing, DrawingQuery, Row } from "../../api/ops";

export type View = Pick<DrawingQuery, "open" | "reveal" | "around_op" | "around_scope">;

/** Scopes that opened only to show an op close again as another is shown. */
export const revealing = ({ open }: View, op: string): View => ({
  open,
  reveal: op,
  around_op: op,
});

const openIn = (view: View, { groups }: Drawing) => [
  ...new Set([...view.open, ...groups.map(({ name }) => name)]),
];

export function around(view: View, drawing: Drawing, { kind, name }: Row): View {
  const centre = kind === "op" ? { around_op: name } : { around_scope: name };
  return { open: openIn(view, drawing), ...centre };
}

/** Scopes inside one that closes stay open, to be as they were when it opens again. */
export function toggling(view: View, drawing: Drawing, scope: string, open: boolean): View {
  const others = openIn(view, drawing).filter((name) => name !== scope);
  return { open: open ? [...others, scope] : others, around_scope: scope };
}
