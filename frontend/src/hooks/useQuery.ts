import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../api/client";
import { Unanswered } from "../api/request";

export interface Answer<Query, Data> {
  /** The latest data, kept while the next loads so that nothing flickers. */
  data: Data | null;
  /** What `data` or `error` answers, which may be an earlier query. */
  query: Query | null;
  error: string | null;
}

/**
 * Load `query`, and again when `revision` changes. A new query drops the request in flight. A new
 * revision waits for it, or a running program would starve a slow request.
 */
export function useQuery<Query, Data>(
  load: (query: Query, signal: AbortSignal) => Promise<Data>,
  query: Query | null,
  revision: string,
): Answer<Query, Data> {
  const nothing = { data: null, query: null, error: null };
  const [answer, setAnswer] = useState<Answer<Query, Data>>(nothing);
  const refresh = useRef<(revision: string) => void>(() => {});

  useEffect(() => {
    if (query === null) {
      refresh.current = () => {};
      setAnswer(nothing);
      return;
    }
    const controller = new AbortController();
    let wanted: string;
    let loaded: string | undefined;
    let busy = false;
    refresh.current = async (latest) => {
      wanted = latest;
      if (busy) return;
      busy = true;
      while (loaded !== wanted && !controller.signal.aborted) {
        loaded = wanted;
        const result = await load(query, controller.signal).then(
          (data) => ({ data, query, error: null, unanswered: false }),
          (error) => ({
            data: null,
            query,
            error: messageOf(error),
            unanswered: error instanceof Unanswered,
          }),
        );
        if (controller.signal.aborted) break;
        // With the server gone, what it last said is all there is to look at.
        const kept = (old: Answer<Query, Data>) => old.query === query && old.data !== null;
        setAnswer((old) => (result.unanswered && kept(old) ? old : result));
      }
      busy = false;
    };
    refresh.current(revision);
    return () => controller.abort();
  }, [JSON.stringify(query)]);

  useEffect(() => {
    refresh.current(revision);
  }, [revision]);

  return query === null ? nothing : answer;
}
