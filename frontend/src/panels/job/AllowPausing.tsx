import { useRef } from "preact/hooks";
import type { Job } from "../../api/types";
import { formatCount } from "../../lib/format";
import { isLive } from "../../lib/programs";
import { control, reachable } from "../../store";

/** Opting in takes a second click, after the warning. */
export function AllowPausing({ job }: { job: Job }) {
  const dialog = useRef<HTMLDialogElement>(null);
  if (!isLive(job) || !reachable.value) return null;
  const allow = (on: boolean) => {
    dialog.current?.close();
    control({ action: "allow_pausing", on });
  };
  return (
    <>
      <button
        type="button"
        class="button allow"
        aria-pressed={job.may_pause}
        title={job.may_pause ? `${job.warning} Click to let it run with no pauses.` : job.warning}
        onClick={() => (job.may_pause ? allow(false) : dialog.current?.showModal())}
      >
        {job.may_pause ? "Pausing allowed" : "Allow pausing…"}
      </button>
      <dialog class="until allowing" ref={dialog} aria-label="Allow pausing">
        <section>
          <h2>Pause all {formatCount(job.size)} ranks together?</h2>
          <p>The controls, breakpoints, conditions and findings will then hold the whole job.</p>
          <p class="warning">{job.warning}</p>
          <div class="fields">
            <button type="button" class="button" onClick={() => dialog.current?.close()}>
              Cancel
            </button>
            <button type="button" class="button primary" onClick={() => allow(true)}>
              Allow pausing
            </button>
          </div>
        </section>
      </dialog>
    </>
  );
}
