import type { Signal } from "@preact/signals";
import { type ComponentChildren, Fragment } from "preact";
import { useRef } from "preact/hooks";
import { clamp } from "../lib/windowing";

const NARROWEST = 0.15;
const KEY_STEPS: Record<string, number> = { ArrowLeft: -0.02, ArrowRight: 0.02 };

/** Columns with dividers that drag. `shares` adds up to one. */
export function Columns(props: { shares: Signal<number[]>; children: ComponentChildren[] }) {
  const { shares, children } = props;
  const ref = useRef<HTMLElement>(null);
  const edge = (column: number) => shares.value.slice(0, column).reduce((a, b) => a + b, 0);

  function moveEdge(column: number, to: number) {
    const [left, right] = [edge(column - 1), edge(column + 1)];
    const at = clamp(to, left + NARROWEST, right - NARROWEST);
    shares.value = shares.value.with(column - 1, at - left).with(column, right - at);
  }

  const gridTemplateColumns = shares.value.map((share) => `minmax(0, ${share}fr)`).join(" 1px ");
  return (
    <main class="columns" ref={ref} style={{ gridTemplateColumns }}>
      {children.map((child, column) => (
        <Fragment key={column}>
          {column > 0 && (
            <hr
              tabIndex={0}
              aria-label="Resize panels"
              aria-orientation="vertical"
              aria-valuenow={Math.round(100 * edge(column))}
              onPointerDown={(event) => {
                event.preventDefault();
                event.currentTarget.setPointerCapture(event.pointerId);
              }}
              onPointerMove={(event) => {
                if (ref.current && event.currentTarget.hasPointerCapture(event.pointerId)) {
                  moveEdge(column, event.clientX / ref.current.clientWidth);
                }
              }}
              onKeyDown={({ key }) => moveEdge(column, edge(column) + (KEY_STEPS[key] ?? 0))}
            />
          )}
          {child}
        </Fragment>
      ))}
    </main>
  );
}
