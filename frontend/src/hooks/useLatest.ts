import { useRef } from "preact/hooks";
import { useQuery } from "./useQuery";

/**
 * Like `useQuery`, for a query that follows a drag. One request is in flight at a time, and the
 * newest query goes next, so that the picture keeps moving and the server is never flooded.
 */
export function useLatest<Query, Data>(
  load: (query: Query, signal: AbortSignal) => Promise<Data>,
  query: Query | null,
  revision: string,
) {
  const newest = useRef(query);
  newest.current = query ?? newest.current;
  const { data, error } = useQuery(
    async (_, signal) => {
      const asked = newest.current as Query;
      return { query: asked, data: await load(asked, signal) };
    },
    query === null ? null : true,
    JSON.stringify([query, revision]),
  );
  return { data: data?.data ?? null, query: data?.query ?? null, error };
}
