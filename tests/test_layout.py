"""The rules on imports that the layout and the kernel cache rely on."""

import ast
import re
from pathlib import Path

import pytest

import fastknn

PACKAGE = Path(fastknn.__file__).parent
LAYERS = ["runtime", "core", "cluster", "engines", "search", "estimators", "tuning", "distributed"]
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path.read_text(encoding="utf-8")
    for layer in LAYERS
    for path in (PACKAGE / layer).rglob("*.py")
}


def imports(module):
    """Each (module, name) that a module imports from this package."""
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("fastknn."):
            yield from ((node.module.removeprefix("fastknn."), name.name) for name in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_and_no_engine_imports_another(layer):
    for module in (name for name in SOURCES if name.startswith(f"{layer}.")):
        for source, _ in imports(module):
            assert LAYERS.index(source.split(".")[0]) <= LAYERS.index(layer), module
            if layer == "engines" and source.startswith("engines.") and source.count(".") > 1:
                assert source.split(".")[1] == module.split(".")[1], module


def test_helpers_come_only_from_folders_that_the_cache_stamps():
    for module in SOURCES:
        for source, name in imports(module):
            if re.search(
                rf"@(helper|subroutine|instruction)\ndef {name}\(", SOURCES.get(source, "")
            ):
                own_folder = module.rpartition(".")[0]
                assert source.startswith((*LAYERS[:3], f"{own_folder}.")), (module, name)


def test_one_file_touches_the_private_api_of_numba():
    touching = [name for name, text in SOURCES.items() if re.search(r"numba\.(core|np|misc)", text)]
    assert touching == ["runtime.numba_internals"]
