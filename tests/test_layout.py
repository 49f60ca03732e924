"""The shape of the code: imports go one way, and every encoder has its config."""

import ast

from lista.encoders import ARCHITECTURES
from tests.helpers import ROOT, python

LAYERS = [
    "_core",
    "kernels",
    "problem",
    "solvers",
    "encoders",
    "training",
    "estimators",
    "data",
    "cli",
]
LEVEL = {name: level for level, name in enumerate(LAYERS)}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_go_one_way():
    for file in (ROOT / "lista").rglob("*.py"):
        if (home := file.relative_to(ROOT).parts[1].removesuffix(".py")) == "__init__":
            continue
        for package, *inner in imported(file):
            assert package not in ("hydra", "omegaconf") or home == "cli", file
            if package == "lista" and inner and inner[0] != home:
                assert LEVEL[inner[0]] < LEVEL[home], f"{file} imports {inner[0]}"


def test_each_name_means_one_thing():
    trees = [ast.parse(file.read_text("utf-8")) for file in (ROOT / "lista").rglob("*.py")]
    nodes = [node for tree in trees for node in tree.body]
    classes = [n.name for n in nodes if isinstance(n, ast.ClassDef) and n.name[0] != "_"]
    assert not {name for name in classes if classes.count(name) > 1}
    assert "Any" not in [ast.unparse(node.value) for node in nodes if isinstance(node, ast.Assign)]


def test_only_the_chooser_reaches_numba_and_triton():
    for file in (ROOT / "lista").rglob("*.py"):
        if file.parent.name not in ("cpu", "gpu"):
            for path in imported(file):
                assert not {"numba", "triton", "cpu", "gpu"} & {*path}, file


def test_every_encoder_has_a_config():
    configs = {file.stem for file in (ROOT / "configs" / "encoder").iterdir()}
    assert configs == {*ARCHITECTURES, "default"}


def test_help_and_config_errors_load_nothing_slow():
    program = "import sys, lista.cli, lista.cli.launch; print('torch' in sys.modules)"
    assert python("-c", program).strip() == "False"
