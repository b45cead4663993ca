import { api } from "../api/client";
import { program, revision, selectedOp, valuesOf } from "../store";
import { useQuery } from "./useQuery";

export function useSelectedOp() {
  const [id, name] = [program.value?.id, selectedOp.value];
  const finding = valuesOf.value;
  return useQuery(api.op, id && name ? { program: id, name, finding } : null, revision.value);
}

export type SelectedOp = ReturnType<typeof useSelectedOp>;
