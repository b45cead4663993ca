import type { Fault, FindingHead, Program } from "../../api/types";
import { entries, jobOf, type Listing, namedRanks } from "../../lib/jobs";
import { programLabel, programName } from "../../lib/programs";

export interface Row {
  owner: Program;
  head: FindingHead;
  where: string;
}

/** The findings of every program, the newest program first. A job has one for each fault. */
export function findingRows(listing: Listing): Row[] {
  const newestFirst = entries(listing).toSorted((a, b) => b.started - a.started);
  return newestFirst.flatMap((entry) => {
    const job = jobOf(entry, listing.jobs);
    if (!job) {
      return entry.findings.map((head) => ({
        owner: entry,
        head,
        where: programLabel(entry, listing),
      }));
    }
    return job.faults.flatMap((fault) => {
      const owner = listing.programs.find(({ id }) => id === fault.program);
      const head = owner?.findings.find(({ id }) => id === fault.finding);
      if (!owner || !head) return [];
      return { owner, head, where: `${programName(entry, listing)}, ${spread(fault, head)}` };
    });
  });
}

function spread({ ranks, received }: Fault, { rule }: FindingHead): string {
  if (rule === "received") return `received by ${namedRanks(ranks)}, origin not reported`;
  return namedRanks(ranks) + (received.length > 0 ? `, received by ${namedRanks(received)}` : "");
}
