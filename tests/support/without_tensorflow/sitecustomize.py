"""With this folder on PYTHONPATH, TensorBoard starts as it does where TensorFlow is missing."""

import sys
import types

if "tensorboard.main" in sys.orig_argv:
    # TensorBoard's own switch.
    sys.modules["tensorboard.compat.notf"] = types.ModuleType("tensorboard.compat.notf")
