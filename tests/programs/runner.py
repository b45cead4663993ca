"""`runner.py SCRIPT LOGDIR` runs the script under `attach`."""

import runpy
import sys

from tb_debugger_plugin import attach

_, script, logdir = sys.argv
sys.argv = [script]
with attach(logdir):
    runpy.run_path(script, run_name="__main__")
