import { api } from "../../api/client";
import type { OpTime, Profile, TraceFile } from "../../api/profiles";
import { formatBytes, formatCount, plural } from "../../lib/format";
import { Empty } from "../../ui/Empty";
import { formatSeconds } from "./capture";

export function Results({ program, profile }: { program: string; profile: Profile }) {
  const { id, steps, asked, first_step, seconds, note, ops, op_count, op_seconds } = profile;
  const hasDevices = new Set(ops.map(({ device }) => device)).size > 1;
  return (
    <div class="profile">
      <header>
        <p>
          <strong>{plural(steps, "step")}</strong>
          {steps < asked && ` of ${formatCount(asked)}`} from step {formatCount(first_step)}, in{" "}
          {formatSeconds(seconds)}. <span class="profile-note">{note}</span>
        </p>
        {profile.files.map((file) => (
          <Download key={file.name} file={file} url={api.traceUrl(program, id, file.name)} />
        ))}
      </header>
      {ops.length === 0 ? (
        <Empty title="The trace holds no op" />
      ) : (
        <table aria-label="Slowest ops">
          <thead>
            <tr>
              <th>Op</th>
              <th>Calls</th>
              <th title="Over all calls, without the ops inside it">Self time</th>
              <th title="Of the time of all ops">Share</th>
            </tr>
          </thead>
          <tbody>
            {ops.map((op) => (
              <Row
                key={[op.name, op.detail, op.device].join()}
                op={op}
                share={op.seconds / (op_seconds || 1)}
                hasDevices={hasDevices}
              />
            ))}
          </tbody>
        </table>
      )}
      {op_count > ops.length && (
        <p class="hint">The trace has {plural(op_count - ops.length, "quicker op")} too.</p>
      )}
    </div>
  );
}

function Download({ file, url }: { file: TraceFile; url: string }) {
  const viewer = file.name.endsWith(".xplane.pb") ? "XProf" : "Perfetto";
  return file.available ? (
    <p>
      <a class="link" href={url} download={file.name} title={file.path}>
        Download the trace for {viewer}
      </a>{" "}
      <span class="muted">{formatBytes(file.size)}</span>
    </p>
  ) : (
    <p class="muted">
      The trace for {viewer} ({formatBytes(file.size)}) is only on the program's machine:{" "}
      <span class="mono">{file.path}</span>
    </p>
  );
}

function Row({ op, share, hasDevices }: { op: OpTime; share: number; hasDevices: boolean }) {
  const about = [op.detail, hasDevices && op.device].filter(Boolean).join(", ");
  const percent = `${(100 * share).toFixed(1)}%`;
  return (
    <tr>
      <td class="clip" title={`${op.name} ${about}`}>
        <span class="mono">{op.name}</span> <span class="muted">{about}</span>
      </td>
      <td>{formatCount(op.calls)}</td>
      <td>{formatSeconds(op.seconds)}</td>
      <td class="profile-share" style={{ "--share": percent }}>
        {percent}
      </td>
    </tr>
  );
}
