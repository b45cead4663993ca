import { get } from "./request";
import type { LogEvent } from "./types";

export const fetchEvents = (query: { program: string }, signal: AbortSignal) =>
  get<{ events: LogEvent[]; dropped: number }>("events", query, signal);
