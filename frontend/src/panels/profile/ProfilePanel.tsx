import "./profile.css";
import { api } from "../../api/client";
import type { ProfileHead } from "../../api/types";
import { useQuery } from "../../hooks/useQuery";
import { formatCount, plural } from "../../lib/format";
import { control, program as current, reachable } from "../../store";
import { Empty } from "../../ui/Empty";
import { isUnderWay, orderObstacle, profileObstacle } from "./capture";
import { Results } from "./Results";
import { startProfile, stepsToProfile } from "./start";

const MAX_STEPS = 1000;

export function ProfilePanel({ program }: { program: string }) {
  const head = current.value?.profile ?? null;
  const query = head?.stage === "done" ? { program, id: head.id } : null;
  const { data, error } = useQuery(api.profile, query, String(reachable.value));
  return (
    <>
      <Request underWay={isUnderWay(head)} />
      {head?.stage !== "done" && <Absent head={head} />}
      {error && <p class="hint warning">{error}</p>}
      {data && data.id === query?.id && <Results program={program} profile={data} />}
    </>
  );
}

function Request({ underWay }: { underWay: boolean }) {
  const obstacle = profileObstacle(current.value, reachable.value);
  return (
    <form
      class="profile-request"
      title={obstacle ?? undefined}
      onSubmit={(event) => {
        event.preventDefault();
        startProfile();
      }}
    >
      The next
      <input
        type="number"
        min="1"
        max={MAX_STEPS}
        required
        aria-label="Steps to profile"
        value={stepsToProfile.value}
        onInput={(event) => {
          stepsToProfile.value = event.currentTarget.value;
        }}
      />
      steps
      <button type="submit" class="button" disabled={obstacle !== null}>
        Capture
      </button>
      {underWay && (
        <button type="button" class="button" onClick={() => control({ action: "stop_profile" })}>
          Stop
        </button>
      )}
    </form>
  );
}

function Absent({ head }: { head: ProfileHead | null }) {
  if (head?.stage === "failed") return <Empty title="Nothing was captured">{head.note}</Empty>;
  if (head?.stage === "running") {
    const step = formatCount(Math.min(head.steps + 1, head.asked));
    return (
      <Empty title={`Profiling step ${step} of ${formatCount(head.asked)}`}>
        <progress aria-label="Steps profiled" max={head.asked} value={head.steps} />
        Per-op checks, gates and conditions are off meanwhile.
      </Empty>
    );
  }
  if (head) {
    return (
      <Empty title={`Waiting to profile ${plural(head.asked, "step")}`}>
        {current.value?.status === "paused"
          ? "The program has paused. Continue, and the capture begins with its next step."
          : "The capture begins with the program's next step."}
      </Empty>
    );
  }
  const obstacle = orderObstacle(current.value, reachable.value);
  return obstacle ? (
    <Empty title="This program cannot be profiled from here">{obstacle}.</Empty>
  ) : (
    <Empty title="No profile yet">
      Capture some steps with the framework's own profiler, to see the slowest ops. A paused program
      runs them, and pauses again.
    </Empty>
  );
}
