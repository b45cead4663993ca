import { useEffect, useState } from "preact/hooks";
import type { ModelState, StateRow } from "../../api/tensors";
import { useViewport } from "../../hooks/useViewport";
import { formatNumber, formatShape } from "../../lib/format";
import { clamp, paged, type Span, scrollToShow, visibleRows } from "../../lib/windowing";
import { program as current } from "../../store";
import { HealthBar, HealthFlag } from "../../ui/Health";
import { shownState, showState } from "./shown";

const ROW = 24;

interface Props {
  program: string;
  state: ModelState;
  onSpan: (span: Span) => void;
}

export function StateList({ program, state, onSpan }: Props) {
  const { ref, top, height } = useViewport();
  const [cursor, setCursor] = useState(-1);
  const { matched, offset, rows } = state;
  const visible = visibleRows(top, height, ROW, matched);
  const span = paged(visible, 100, 500);
  useEffect(() => onSpan(span), [span.start, span.end]);

  function pick(at: number) {
    const row = rows[at - offset];
    setCursor(at);
    if (row) showState(program, row);
    ref.current?.scrollTo(0, scrollToShow(at, ROW, top, height));
  }

  function onKeyDown(event: KeyboardEvent) {
    const moves: Record<string, number> = { ArrowUp: -1, ArrowDown: 1, Enter: 0 };
    const move = moves[event.key];
    if (move === undefined) return;
    event.preventDefault();
    pick(clamp(cursor + move, 0, matched - 1));
  }

  const shown = shownState.value?.program === program ? shownState.value.name : null;
  return (
    <div
      class="state-list"
      ref={ref}
      role="listbox"
      aria-label="State"
      aria-multiselectable
      aria-activedescendant={rows[cursor - offset] && `state-row-${cursor}`}
      tabIndex={0}
      onKeyDown={onKeyDown}
    >
      <div class="rows" style={{ height: `${matched * ROW}px` }}>
        {rows.map((row, i) => {
          const at = offset + i;
          if (at < visible.start || at >= visible.end) return null;
          return (
            // biome-ignore lint/a11y/useKeyWithClickEvents: the list has the keys
            <div
              key={`${row.name} ${row.tensor}`}
              id={`state-row-${at}`}
              role="option"
              tabIndex={-1}
              aria-label={`${row.kind} ${row.name}`}
              aria-selected={row.name === shown}
              data-cursor={at === cursor}
              title={describe(row)}
              style={{ top: `${at * ROW}px`, height: `${ROW}px` }}
              onClick={() => {
                pick(at);
                ref.current?.focus();
              }}
            >
              <Cells row={row} />
            </div>
          );
        })}
      </div>
    </div>
  );
}

function Cells({ row: { kind, name, shape, health, step } }: { row: StateRow }) {
  const reach = health?.max === null ? null : Math.max(-Number(health?.min), Number(health?.max));
  return (
    <>
      <span class="state-kind" data-state={kind}>
        {kind}
      </span>
      <span class="state-name mono clip">
        <bdi>{name}</bdi>
      </span>
      <HealthFlag health={health} />
      <span class="state-shape muted mono">{shape && formatShape(shape)}</span>
      <span class="state-reach mono" title="The largest finite magnitude">
        {health && reach !== null && formatNumber(reach)}
      </span>
      <HealthBar health={health} earlier={step === current.value?.step ? null : step} />
    </>
  );
}

function describe({ tensor, dtype, shape, step }: StateRow): string {
  return shape ? `${tensor}\n${dtype} ${formatShape(shape)} at step ${step}` : tensor;
}
