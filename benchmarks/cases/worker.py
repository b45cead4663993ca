"""`worker.py CHECKER SCRIPT` runs a script under a framework's own checker.

If the checker raises an alarm, `alarm.json` gets every line of the script that it shows.
"""

import json
import re
import runpy
import sys
import traceback
import warnings
from pathlib import Path


def run(script):
    sys.argv = [script]
    runpy.run_path(script, run_name="__main__")


def raise_alarm(lines):
    Path("alarm.json").write_text(json.dumps(sorted(lines)))


def run_until(words, script):
    """For a checker that raises an error with these words. Its warnings count as shown."""
    with warnings.catch_warnings(record=True) as warned:
        try:
            run(script)
        except Exception as error:
            shown = "".join(traceback.format_exception(error))
            if not re.search(words, shown):
                raise
            shown += "".join(str(each.message) for each in warned)
            raise_alarm(map(int, re.findall(rf'{re.escape(script)}(?:", line |:)(\d+)', shown)))


def detect_anomaly(script):
    import torch

    torch.autograd.set_detect_anomaly(True)
    run_until("returned nan values", script)


def debug_nans(script):
    import jax

    # Set globally, it stops checking jitted calls once a library has turned it off for a moment.
    with jax.debug_nans(True):
        run_until(r"[Ii]nvalid value \(nan\) encountered", script)


def debugger_v2(script):
    import tensorflow as tf

    writer = tf.debugging.experimental.enable_dump_debug_info(
        "dump", tensor_debug_mode="FULL_HEALTH", circular_buffer_size=-1
    )
    try:
        run(script)
    finally:
        writer.FlushNonExecutionFiles()
        writer.FlushExecutionFiles()
        if (stack := stack_of_first_alert("dump")) is not None:
            raise_alarm(line for file, line, _ in stack if file == script)


def stack_of_first_alert(dump):
    """What Debugger V2's page shows on a click on the first of its alerts."""
    from tensorflow.python.debug.lib import debug_events_monitors, debug_events_reader

    with debug_events_reader.DebugDataReader(dump) as reader:
        monitor = debug_events_monitors.InfNanMonitor(reader)
        reader.update()
        alert = min(monitor.alerts(), key=lambda each: each.wall_time, default=None)
        if alert is None:
            return None
        if alert.execution_index is not None:
            digest = reader.executions(digest=True)[alert.execution_index]
            return reader.read_execution_stack_trace(reader.read_execution(digest))[1]
        trace = reader.graph_execution_traces(digest=True)[alert.graph_execution_trace_index]
        op = reader.graph_by_id(trace.graph_id).get_op_creation_digest(trace.op_name)
        return reader.read_graph_op_creation_stack_trace(op)[1]


if __name__ == "__main__":
    checkers = {each.__name__: each for each in (detect_anomaly, debug_nans, debugger_v2)}
    checkers[sys.argv[1]](sys.argv[2])
