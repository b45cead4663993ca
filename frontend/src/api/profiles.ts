// The routes of tb_debugger_plugin/web/page/profiles.py.

import { get } from "./request";
import type { ProfileHead } from "./types";

export interface OpTime {
  name: string;
  /** TensorFlow's type of op, or the XLA module. It may be empty. */
  detail: string;
  device: string;
  calls: number;
  /** Over all calls, without the ops inside it. */
  seconds: number;
}

export interface TraceFile {
  name: string;
  /** On the program's machine. */
  path: string;
  size: number;
  available: boolean;
}

export interface Profile extends ProfileHead {
  first_step: number;
  seconds: number;
  /** The slowest, and then the number and the time of all. */
  ops: OpTime[];
  op_count: number;
  op_seconds: number;
  files: TraceFile[];
}

export const profileRoutes = {
  profile: ({ program }: { program: string; id: string }, signal: AbortSignal) =>
    get<Profile>("profile", { program }, signal),
  traceUrl: (program: string, profile: string, name: string) =>
    `api/trace?${new URLSearchParams({ program, profile, name })}`,
};
