from tb_debugger_plugin.diagnosis.libraries import library_line
from tb_debugger_plugin.messages.graph import Frame, SourceFile

# An environment that is named after a framework does not make its libraries that framework.
SITE = "/envs/torch/lib/python3.11/site-packages/"
LOSS, TORCH = f"{SITE}lib/losses.py", f"{SITE}torch/nn/modules/loss.py"
FILES = {
    "train.py": "criterion(x, y)\nnn.MSELoss()(x, y)\nF.mse_loss(x, y)",
    LOSS: "def helper(x):\n  return F.mse_loss(\n    x,  # why\n    0,\n  )\n"
    "def MyLoss(x):\n  helper(x)",
    TORCH: "class MSELoss:\n  def forward(self, x, y):\n    return F.mse_loss(x, y)",
}
FUNCTIONAL = Frame(f"{SITE}torch/nn/functional.py", 1, "mse_loss", True)
LAYER = Frame(TORCH, 3, "forward", True)


def line_below(line, *frames):
    def read(path):
        return SourceFile(path, tuple(FILES.get(path, "").splitlines()))

    return library_line((Frame("train.py", line, "<module>", False), *frames), "sub", read)


def test_the_innermost_line_of_a_library_is_given_whole_under_its_outer_function():
    outer, inner = Frame(LOSS, 7, "MyLoss", True), Frame(LOSS, 2, "helper", True)
    found = line_below(1, outer, inner, FUNCTIONAL)
    assert (found.file, found.line, found.source) == (LOSS, 2, "return F.mse_loss(x, 0)")
    assert (found.call, found.caller) == ("mse_loss", "MyLoss")


def test_the_framework_is_named_only_if_the_users_line_does_not_name_it():
    assert line_below(1, LAYER, FUNCTIONAL).caller == "MSELoss"
    assert line_below(2, LAYER, FUNCTIONAL) is None
    assert line_below(3, FUNCTIONAL) is None
