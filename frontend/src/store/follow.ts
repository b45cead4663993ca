// Moves the selection to what has just happened. Each thing is followed once, and that is saved,
// so a reload keeps what the user has picked since.

import { effect, type Signal, untracked } from "@preact/signals";
import type { Program } from "../api/types";
import type { Listing } from "../lib/jobs";
import { leadingFinding, newsOf, programToShow } from "../lib/programs";
import { saved } from "./saved";
import { chosenGraph, pause, program, selectFinding, selectOp, selectProgram } from "./selection";
import { state } from "./server";

const knownNews = saved<string[]>("news", []);
const followedFinding = saved("followed finding", "");
const followedPause = saved("pause", "");

export function follow() {
  effect(() => {
    const [listing, shown] = [state.value, program.value];
    if (!listing?.programs.length) return;
    untracked(() => {
      followPrograms(shown, listing);
      followFindings();
      followPauses();
    });
  });
}

function isNew(followed: Signal<string>, ...parts: unknown[]): boolean {
  const before = followed.value;
  followed.value = [program.value?.id, ...parts].join();
  return followed.value !== before;
}

function followPrograms(shown: Program | null, listing: Listing) {
  const next = programToShow(shown, listing, knownNews.value);
  const news = newsOf(listing);
  if (news.join() !== knownNews.value.join()) knownNews.value = news;
  if (next && next.id !== shown?.id) selectProgram(next.id);
}

function followFindings() {
  const leading = leadingFinding(program.value);
  if (isNew(followedFinding, leading?.id) && leading && !pause.value?.op) selectFinding(leading);
}

function followPauses() {
  const now = pause.value;
  // Ids start again with the server, so they alone do not tell pauses apart.
  if (!isNew(followedPause, now?.id, now?.step, now?.op) || !now) return;
  const cause = program.value?.findings.find(({ id }) => id === now.finding);
  if (cause) {
    selectFinding(cause);
  } else if (now.op) {
    chosenGraph.value = null;
    selectOp(now.op);
  }
}
