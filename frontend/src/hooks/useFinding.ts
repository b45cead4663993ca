import { api } from "../api/client";
import { finding, program, reachable } from "../store";
import { useQuery } from "./useQuery";

/** The finding that is shown, in full. */
export function useFinding() {
  const { id, findings = [] } = program.value ?? {};
  const query = id && findings.length > 0 ? { program: id } : null;
  const { data, error } = useQuery(
    api.findings,
    query,
    [reachable.value, findings.at(-1)?.id].join(),
  );
  return { data: data?.findings.find((each) => each.id === finding.value?.id) ?? null, error };
}

export type ShownFinding = ReturnType<typeof useFinding>;
