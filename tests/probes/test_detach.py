import pytest

from tests.support.processes import on_keras, python

PROGRAM = """
import os, sys, types
import keras, numpy as np
import tb_debugger_plugin as debugger

OURS = os.path.dirname(debugger.__file__)

def is_ours(item):
    code = item.__code__ if type(item) is types.FunctionType else None
    return code.co_filename.startswith(OURS) if code else "tb_debugger" in repr(type(item))

def patched():
    modules = [m for name, m in list(sys.modules.items()) if not name.startswith(("tb_", "__"))]
    owners = [model, *(each for each in modules if isinstance(each, types.ModuleType))]
    owners += [x for m in owners for x in list(vars(m).values()) if issubclass(type(x), type)]
    found = {name for each in owners for name, item in list(vars(each).items()) if is_ours(item)}
    return sorted(found) + [each for each in sys.meta_path if is_ours(each)]

def fit():
    return model.fit(np.ones((4, 2)), np.ones((4, 1)), verbose=0).history["loss"][0]

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
for _ in range(2):
    with debugger.attach("logs"):
        loss = fit()
        assert {"__call__", "excepthook"} <= set(patched()), patched()
    assert patched() == [], patched()
    assert fit() < loss
assert [recording.steps for recording in debugger.load("logs")] == [1, 1]
"""


@pytest.mark.parametrize("back_end", ["torch", "jax", "tensorflow"])
def test_detaching_takes_every_patch_off_and_attaching_again_works(back_end, tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    with python("train.py", cwd=tmp_path, **on_keras(back_end)) as program:
        program.finish()
