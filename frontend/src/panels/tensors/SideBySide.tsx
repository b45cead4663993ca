import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { useViewport } from "../../hooks/useViewport";
import { plural } from "../../lib/format";
import { saved } from "../../store";
import { Details } from "../history/Details";
import { plane } from "./grid/cells";
import { linked, type Spot } from "./grid/positions";
import { choiceOf, type Lens, type Operand } from "./operands";
import { TensorCard } from "./TensorCard";

/** Each card makes requests of its own, and an op can have thousands of inputs. */
const CARDS_AT_ONCE = 6;
/** A plane with more elements than this opens as a heat map. */
const MOST_NUMBERS = 10_000;
/** The height from which the histogram is open unless the user has folded it. */
const ROOMY = 520;

const chosenHeat = saved<boolean | null>("heat map", null);

interface Props {
  program: string;
  finding?: string;
  left: Operand[];
  right: Operand[];
  /** Whether equal positions in these tensors belong together. */
  linking: boolean;
  /** The element to open on, in the first tensor on the right unless `tensor` names another. */
  focus: (Spot & { tensor: string }) | null;
  /** Whether it is here for its history, as a tensor that the program itself watches is. */
  forHistory?: boolean;
  /** The heading. */
  children: ComponentChildren;
}

/** Tensors that share a selection, over the histogram and history of one of them. */
export function SideBySide(props: Props) {
  const { program, finding, left, right, linking, focus, forHistory = false } = props;
  const { ref, height } = useViewport();
  const [limit, setLimit] = useState(CARDS_AT_ONCE);
  const [active, setActive] = useState(0);
  const [enlarged, setEnlarged] = useState(false);
  const [lenses, setLenses] = useState<Record<number, Lens>>({});
  const [picks, setPicks] = useState<{ last?: number; spots: Record<number, Spot> }>({ spots: {} });

  const operands = [...right, ...left];
  const isLarge = operands.some(({ output }) => {
    const { row, col } = plane(output.shape ?? [], 1);
    return row * col > MOST_NUMBERS;
  });
  const asHeat = chosenHeat.value ?? (isLarge && !finding);
  const adjust = (at: number, change: Lens) =>
    setLenses((known) => ({ ...known, [at]: { ...known[at], ...change } }));
  const choiceAt = (at: number, { output }: Operand) =>
    choiceOf(program, output, lenses[at] ?? {}, finding);

  function selectionIn(at: number, { role, output }: Operand, shape: number[]) {
    const fitting = (spot?: Spot | null) =>
      (`${spot?.shape}` === `${shape}` && spot?.index) || null;
    const isFocus = role !== "input" && focus?.tensor === output.tensor;
    const opening = focus && (isFocus ? fitting(focus) : linking ? linked(focus, shape) : null);
    const own = fitting(picks.spots[at]) ?? opening;
    const last = picks.spots[picks.last ?? -1];
    return (linking && last?.shape.length && linked(last, shape, own ?? [])) || own;
  }

  function column(some: Operand[], first: number) {
    const cards = some.map((operand, i) => ({ operand, at: first + i }));
    const shown = enlarged ? cards.filter(({ at }) => at === active) : cards.slice(0, limit);
    if (shown.length === 0) return null;
    return (
      <div class="cards" style={{ flexGrow: Math.min(shown.length, 2) }}>
        {shown.map(({ operand, at }) => (
          <TensorCard
            key={`${at} ${operand.output.source}`}
            operand={operand}
            choice={choiceAt(at, operand)}
            asHeat={asHeat}
            active={at === active}
            enlarged={operands.length > 1 ? enlarged : null}
            selectionIn={(shape) => selectionIn(at, operand, shape)}
            onSelect={(spot) => setPicks({ last: at, spots: { ...picks.spots, [at]: spot } })}
            onSlice={(slice) => adjust(at, { slice })}
            onActivate={() => setActive(at)}
            onEnlarge={() => {
              setActive(at);
              setEnlarged(!enlarged);
            }}
          />
        ))}
        {!enlarged && some.length > limit && (
          <button
            type="button"
            class="button more-cards"
            onClick={() => setLimit(limit + CARDS_AT_ONCE)}
          >
            Show more ({plural(some.length - limit, "tensor")} left)
          </button>
        )}
      </div>
    );
  }

  const current = operands[active];
  return (
    <div class="tensors" ref={ref}>
      <div class="toolbar">
        {props.children}
        <fieldset class="tensor-modes" aria-label="Show as">
          {[false, true].map((heat) => (
            <button
              key={heat}
              type="button"
              class="button"
              aria-pressed={asHeat === heat}
              onClick={() => {
                chosenHeat.value = heat;
              }}
            >
              {heat ? "Heat map" : "Numbers"}
            </button>
          ))}
        </fieldset>
      </div>
      <div class="tensor-sides">
        {column(left, right.length)}
        {column(right, 0)}
      </div>
      {current && (
        <Details
          key={active}
          operand={current}
          choice={choiceAt(active, current)}
          roomy={height >= ROOMY}
          forHistory={forHistory}
          onChange={(change) => adjust(active, change)}
        />
      )}
    </div>
  );
}
