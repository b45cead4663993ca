"""The graphs of a program whose steps have no names of their own."""

from tb_debugger_plugin.messages.graph import StepKey

SETUP = StepKey(targets="setup")
TRAIN = StepKey(targets="train")
EVALUATE = StepKey(targets="evaluate")
