"""The rules on the tree that import-linter cannot hold."""

import ast
import collections
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "tb_debugger_plugin"
MAX_MODULES = 15


def test_no_folder_holds_too_many_modules():
    python = (each for each in PACKAGE.rglob("*.py") if each.name != "__init__.py")
    scripts = (each for each in ROOT.glob("frontend/src/**/*.ts*") if ".test." not in each.name)
    counts = collections.Counter(each.parent for each in (*python, *scripts))
    assert {PACKAGE / "probes", ROOT / "frontend/src/api"} <= counts.keys()
    assert {folder: count for folder, count in counts.items() if count > MAX_MODULES} == {}


@pytest.fixture(scope="module")
def callers():
    """For each name, the modules that call it."""
    found = collections.defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call):
                name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
                found[name].add(path.relative_to(PACKAGE).as_posix())
    return found


@pytest.mark.parametrize(
    ("name", "home"),
    [
        ("Harm", "diagnosis/nonfinite/harms.py"),
        ("Occurrence", "diagnosis/nonfinite/occurrences.py"),
        ("ErrorBoundary", "probes/probe.py"),
        ("Process", "probes/support/process.py"),
    ],
)
def test_a_policy_is_applied_in_one_place(callers, name, home):
    assert callers[name] == {home}
