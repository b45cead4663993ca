import type { Part } from "../../../api/tensors";
import { clamp } from "../../../lib/windowing";
import { labeller } from "./positions";

interface Props {
  part: Part;
  leading: number[];
  onChange: (leading: number[]) => void;
}

/** Picks the plane to show, on each axis before the last two. */
export function Axes({ part, leading, onChange }: Props) {
  if (leading.length === 0) return null;
  return (
    <div class="tensor-axes">
      {leading.map((place, at) => {
        const { axis = null, step = 1 } = part.strides[at] ?? {};
        if (axis === null) return null;
        const label = labeller(part, at);
        const last = (part.shape[at] ?? 1) - 1;
        const [start, end] = [Number(label(0)), Number(label(last))];
        return (
          <label key={axis} class="muted">
            axis {axis}{" "}
            <input
              type="number"
              min={Math.min(start, end)}
              max={Math.max(start, end)}
              step={Math.abs(step)}
              value={label(place)}
              onInput={({ currentTarget: { valueAsNumber } }) => {
                const wanted = Math.round((valueAsNumber - start) / step);
                if (!Number.isNaN(wanted)) onChange(leading.with(at, clamp(wanted, 0, last)));
              }}
            />
          </label>
        );
      })}
    </div>
  );
}
