"""The manual, the examples, help() and the stubs tell the truth about the module."""

import ast
import copy
import inspect
import re
from pathlib import Path

import isolated
import pytest

import torch_dlpack_ext as tde
from torch_dlpack_ext import _C

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "benchmarks" / "RESULTS.md"
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), RESULTS]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
PUBLIC_FUNCTIONS = [name for name in tde.__all__ if inspect.isroutine(getattr(tde, name))]
STUBS = ast.parse((isolated.BUILD / "_C.pyi").read_text(encoding="utf-8"))

# Each sample has its own namespace, and is padded so that a traceback gives its line in the page.
RUN_SAMPLES = r"""
import re, sys
page = sys.argv[1]
text = open(page, encoding="utf-8").read()
for sample in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
    padding = "\n" * text.count("\n", 0, sample.start(1))
    exec(compile(padding + sample[1], page, "exec"), {"__name__": "__main__"})
"""


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(path):
    return path.name


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in text_of(page)], ids=name_of)
def test_samples_run(page):
    """In a process of their own, as samples register device types and call install()."""
    isolated.output("-c", RUN_SAMPLES, page)


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=name_of)
def test_example_runs(example):
    isolated.output(example)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", text_of(page)):
        headings = re.findall(r"^#+ (.*)", text_of(page.parent / file if file else page), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_each_figure_of_the_readme_is_among_the_results():
    speed = text_of(ROOT / "README.md").partition("## Speed")[2].partition("\n## ")[0]
    figures, page = re.findall(r"\| (\d[\d.]*)\N{MULTIPLICATION SIGN}", speed), text_of(RESULTS)
    assert figures
    assert [each for each in figures if f"| {each}x |" not in page] == []


@pytest.mark.parametrize("name", tde.__all__)
def test_reference_covers_public_name(name):
    assert re.search(rf"`{name}\b", text_of(ROOT / "docs" / "api.md"))


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_help_shows_signature_and_docstring(name):
    function = getattr(tde, name)
    inspect.signature(function)
    assert inspect.getdoc(function)


@pytest.mark.parametrize("name", sorted(set(tde.__all__) - set(PUBLIC_FUNCTIONS)))
def test_help_explains_class(name):
    docstring = vars(getattr(tde, name))["__doc__"]  # Its own, and not a base's.
    assert docstring
    assert not docstring.startswith(f"{name}(")  # What a named tuple has by default.


TYPED_DICTS = {
    node.name: node
    for node in STUBS.body
    if isinstance(node, ast.ClassDef) and "TypedDict" in map(ast.unparse, node.bases)
}


def definitions(body):
    return [
        node
        for node in body
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name not in TYPED_DICTS
    ]


def callable_stubs():
    """Each stub that users can call, with what it describes."""
    for stub in definitions(STUBS.body):
        if isinstance(stub, ast.ClassDef) and stub.name not in ("_Recipe", "_Pipeline", "_SharedStore"):
            for method in definitions(stub.body):
                yield pytest.param(method, getattr(getattr(_C, stub.name), method.name), id=method.name)
        elif not stub.name.startswith("_"):
            yield pytest.param(stub, getattr(_C, stub.name), id=stub.name)


def parameters_of(arguments):
    """The positional parameters as text, and the default of each keyword, with a TypedDict's spelled out."""
    arguments = copy.deepcopy(arguments)
    keywords = dict(zip((each.arg for each in arguments.kwonlyargs), arguments.kw_defaults, strict=True))
    if arguments.kwarg and arguments.kwarg.annotation:
        fields = TYPED_DICTS[arguments.kwarg.annotation.slice.id].body
        keywords |= {field.target.id: field.annotation.slice.elts[1] for field in fields}
        arguments.kwarg = None
    arguments.kwonlyargs, arguments.kw_defaults = [], []
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(arguments), {name: value and ast.unparse(value) for name, value in keywords.items()}


def test_stubs_declare_the_names_of_the_module():
    names = {name for name in vars(_C) if not name.startswith("__")}
    assert {stub.name for stub in definitions(STUBS.body)} == names


@pytest.mark.parametrize(("stub", "function"), list(callable_stubs()))
def test_stub_has_the_parameters_of_the_function(stub, function):
    actual = parameters_of(ast.parse(f"def f{inspect.signature(function)}: ...").body[0].args)
    positional, keywords = parameters_of(stub.args)
    if stub.decorator_list:  # An overload may require what is optional.
        keywords = {name: default or actual[1][name] for name, default in keywords.items()}
    assert (positional, keywords) == actual
