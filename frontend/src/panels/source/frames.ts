import type { Frame } from "../../api/types";

/** Runs of library frames and of the user's own, innermost first. */
export function groupFrames(frames: Frame[]): { library: boolean; frames: Frame[] }[] {
  const groups: ReturnType<typeof groupFrames> = [];
  for (const frame of frames.toReversed()) {
    const last = groups.at(-1);
    if (last?.library === frame.library) last.frames.push(frame);
    else groups.push({ library: frame.library, frames: [frame] });
  }
  return groups;
}

export interface Place {
  file: string;
  line: number | null;
}

export const samePlace = (a: Place, b: Place) => a.file === b.file && a.line === b.line;
