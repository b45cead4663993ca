import type { ComponentChildren } from "preact";
import type { Tile } from "../../../api/tensors";
import type { Health } from "../../../api/types";
import { formatNumber } from "../../../lib/format";
import { theme } from "../../../theme";
import { colourAt, type Range } from "./palette";

interface Props {
  range: Range;
  health: Health | null;
  tile?: Tile;
  children: ComponentChildren;
}

/** The scale of the finite numbers. The counts above the map are the key to the other kinds. */
export function Legend({ range, health, tile, children }: Props) {
  const stops = [0, 0.5, 1].map((share) => `rgb(${colourAt(share, range, theme.value)})`);
  const reduced =
    tile && tile.block_rows * tile.block_cols > 1
      ? `Each dot stands for ${tile.block_rows} × ${tile.block_cols} elements. ` +
        "It shows a bad one if there is any, and otherwise the one farthest from zero."
      : undefined;
  return (
    <div class="heat-legend">
      <figure aria-label="Colour scale" title={reduced}>
        {typeof health?.min === "number" && (
          <>
            {formatNumber(range.low)}
            <span style={{ background: `linear-gradient(to right, ${stops})` }} />
            {formatNumber(range.high)}
          </>
        )}
      </figure>
      {children}
    </div>
  );
}
