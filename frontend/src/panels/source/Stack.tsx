import type { Frame } from "../../api/types";
import { baseName, plural } from "../../lib/format";
import { groupFrames, type Place, samePlace } from "./frames";

interface Props {
  frames: Frame[];
  shown: Place;
  onPick: (frame: Frame) => void;
}

export function Stack({ frames, shown, onPick }: Props) {
  const button = (frame: Frame, index: number) => (
    <button
      key={index}
      type="button"
      class="frame"
      aria-current={samePlace(frame, shown)}
      title={frame.file}
      onClick={() => onPick(frame)}
    >
      <span class="mono clip">{frame.function}</span>
      <span class="muted">
        {baseName(frame.file)}:{frame.line}
      </span>
    </button>
  );
  return (
    <section class="stack" aria-label="Stack">
      <h2>Stack where the op was made</h2>
      {groupFrames(frames).map((group, index) =>
        group.library ? (
          <details key={index}>
            <summary>{plural(group.frames.length, "library frame")}</summary>
            {group.frames.map(button)}
          </details>
        ) : (
          <div key={index}>{group.frames.map(button)}</div>
        ),
      )}
    </section>
  );
}
