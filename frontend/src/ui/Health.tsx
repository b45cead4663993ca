import "./health.css";
import type { Health } from "../api/types";
import { describe, LABELS, segments, worst } from "../lib/health";

/** `earlier` is the step that the health comes from, if that is not the current one. */
export function HealthBar({ health, earlier }: { health: Health | null; earlier?: number | null }) {
  const stale = typeof earlier === "number";
  const text = health ? describe(health) + (stale ? ` at step ${earlier}` : "") : "No health known";
  return (
    <span class="health-bar" data-stale={stale} role="img" aria-label={text} title={text}>
      {health &&
        segments(health).map(({ kind, count }) => (
          <span key={kind} class="swatch" data-kind={kind} style={{ flexGrow: count }} />
        ))}
    </span>
  );
}

/** Names the gravest non-finite value, so that colour is never the only sign of it. */
export function HealthFlag({ health }: { health: Health | null }) {
  const kind = worst(health);
  return (
    kind && (
      <span class="flag" data-kind={kind}>
        {LABELS[kind]}
      </span>
    )
  );
}
