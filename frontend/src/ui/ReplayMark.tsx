export const ABOUT_REPLAYS =
  "The step is compiled, so it was replayed op by op to show this. Compiled code may round " +
  "differently. The program's state is untouched.";

export function ReplayMark() {
  return (
    <span class="replay-mark" title={ABOUT_REPLAYS}>
      replayed
    </span>
  );
}
