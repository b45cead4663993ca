import { finding } from "../store";

/** The op that a value arrived by, from another rank, is not to blame for it. */
export function CulpritTag() {
  const isReceived = finding.value?.rule === "received";
  return <span class="culprit-tag">{isReceived ? "received" : "culprit"}</span>;
}
