import "./job.css";
import { useEffect, useRef } from "preact/hooks";
import type { Job, Program } from "../../api/types";
import { formatCount } from "../../lib/format";
import { job, program, selectRank, state } from "../../store";
import { AllowPausing } from "./AllowPausing";
import { describe, FAULT_WORDS, nextRank, type Rank, ranksOf, stateWords } from "./ranks";

/** Up to this many ranks, each has room for its number and its state in words. */
const FEW = 8;
const DIRECTIONS: Record<string, 1 | -1> = {
  ArrowRight: 1,
  ArrowDown: 1,
  ArrowLeft: -1,
  ArrowUp: -1,
};

interface Props {
  job: Job;
  ranks: Rank[];
  shown: Program;
}

export function JobBar() {
  if (!job.value || !program.value) return null;
  const ranks = ranksOf(job.value, state.value?.programs ?? []);
  const props = { job: job.value, ranks, shown: program.value };
  const many = ranks.length > FEW;
  return (
    <section class="job" aria-label="Job">
      {many ? <RankNumber {...props} /> : <span class="muted">Rank</span>}
      <Ranks {...props} />
      {many && <Tally {...props} />}
      <AllowPausing job={job.value} />
    </section>
  );
}

function RankNumber({ job, ranks, shown }: Props) {
  const pick = ({ currentTarget }: { currentTarget: HTMLInputElement }) => {
    const picked = ranks.find(({ number }) => number === currentTarget.valueAsNumber)?.program;
    if (picked) selectRank(picked);
    else currentTarget.value = String(shown.rank);
  };
  // A controlled value would undo what is being typed, each time that the state comes.
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    if (input.current) input.current.value = String(shown.rank);
  }, [shown.id]);
  return (
    <span class="rank-number muted">
      Rank
      <input
        ref={input}
        type="number"
        aria-label="Rank"
        min={0}
        max={job.size - 1}
        onChange={pick}
      />
      of {formatCount(job.size)}
    </span>
  );
}

function Ranks({ job, ranks, shown }: Props) {
  const many = ranks.length > FEW;
  const move = (event: KeyboardEvent & { currentTarget: HTMLElement }) => {
    const direction = DIRECTIONS[event.key];
    const next = direction && nextRank(ranks, shown.rank, direction);
    if (!next) return;
    event.preventDefault();
    selectRank(next);
    event.currentTarget.querySelector<HTMLElement>(`[value="${next.rank}"]`)?.focus();
  };
  return (
    <div class={many ? "ranks many" : "ranks"} role="toolbar" aria-label="Ranks" onKeyDown={move}>
      {ranks.map((rank) => (
        <button
          key={rank.number}
          type="button"
          value={rank.number}
          title={describe(rank, job)}
          aria-label={describe(rank, job)}
          aria-pressed={rank.number === shown.rank}
          aria-disabled={!rank.program}
          tabIndex={rank.number === shown.rank ? 0 : -1}
          onClick={() => rank.program && selectRank(rank.program)}
        >
          {many ? <Mark {...rank} /> : <Chip rank={rank} job={job} />}
        </button>
      ))}
    </div>
  );
}

function Mark({ state, fault }: Partial<Rank>) {
  return <span class="rank-mark" data-state={state} data-fault={fault} />;
}

function Chip({ rank: { number, state, fault }, job }: { rank: Rank; job: Job }) {
  return (
    <>
      <b>{number}</b>
      <Mark state={state} />
      {stateWords(state, job)}
      {fault === "origin" && <span class="warning">finding</span>}
      {fault === "received" && <span class="muted">received</span>}
    </>
  );
}

/** The legend. Each entry leads to the next rank that it counts. */
function Tally({ job, ranks, shown }: Props) {
  const kinds = [...new Set(ranks.map(({ state }) => state))].toSorted().map((state) => ({
    mark: <Mark state={state} />,
    words: stateWords(state, job),
    counted: ranks.filter((each) => each.state === state),
  }));
  const faults = (["origin", "received"] as const).map((fault) => ({
    mark: fault === "origin" && <Mark fault={fault} />,
    words: FAULT_WORDS[fault].replace("has", "with"),
    counted: ranks.filter((each) => each.fault === fault),
  }));
  const undrawn = job.size - ranks.length;
  return (
    <ul class="tally">
      {[...kinds, ...faults].map(({ mark, words, counted }) => {
        const next = nextRank(counted, shown.rank, 1);
        const count = counted.length + (counted[0]?.state === "absent" ? undrawn : 0);
        return (
          count > 0 && (
            <li key={words}>
              <button
                type="button"
                class="count"
                disabled={!next}
                title={next ? `Show rank ${next.rank}` : undefined}
                onClick={() => next && selectRank(next)}
              >
                {mark}
                {formatCount(count)} {words}
              </button>
            </li>
          )
        );
      })}
    </ul>
  );
}
