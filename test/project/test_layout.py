"""The source is laid out as docs/architecture.md says."""

import ast
import graphlib
import importlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = {
    path.relative_to(ROOT / "csrc").as_posix(): path.read_text(encoding="utf-8")
    for path in sorted((ROOT / "csrc").rglob("*.*"))
}
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
LAYERS = re.findall(r"^\| `csrc/([\w/]+)` \|", PAGE, re.MULTILINE)
DATASET_LAYERS = ["forms", "taking", "opening", "storing", "dataset"]


def layer_of(path):
    (position,) = [at for at, layer in enumerate(LAYERS) if path.startswith(f"{layer}/")]
    return position


def test_a_folder_includes_only_from_those_below_it():
    upward = [
        (path, header)
        for path, text in SOURCES.items()
        for header in re.findall(r'^#include "(.+)"', text, re.MULTILINE)
        if layer_of(header if header in SOURCES else f"include/{header}") < layer_of(path)
    ]
    assert upward == []


def imports_of(path):
    """The package's modules that a file imports, inside its functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level > 0:
            named = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for each in (named, *(named / alias.name for alias in node.names)):
                if (module := each.parent / f"{each.name}.py").is_file():
                    yield module


def test_the_python_modules_import_each_other_in_no_circle():
    graph = {path: set(imports_of(path)) for path in (ROOT / "torch_dlpack_ext").rglob("*.py")}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # It raises for a circle, and names it.
    forms = [ROOT / "torch_dlpack_ext" / "_dataset" / f"{name}.py" for name in DATASET_LAYERS]
    assert sorted(forms, key=order.index) == forms


def test_one_header_names_every_call_into_the_package():
    assert [path for path, text in SOURCES.items() if '"torch_dlpack_ext._' in text] == ["runtime/upcalls.h"]
    calls = re.findall(r'\(\s*"([\w.]+)",\s*"(\w+)"\)', SOURCES["runtime/upcalls.h"])
    assert len(calls) == SOURCES["runtime/upcalls.h"].count("constinit")
    assert [call for call in calls if not hasattr(importlib.import_module(call[0]), call[1])] == []
