"""The package's shape: who may import whom, and who may know a model's class."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import jaxgrowth as jg
from jaxgrowth.models.base import Model

ORDER = ["data", "engine", "models", "storage", "inference", "analyses", "datasets"]
ORDER += ["plot", "report", "cli"]
PACKAGE = Path(jg.__file__).parent
TREES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(file.read_bytes())
    )
    for file in PACKAGE.rglob("*.py")
}


def imports(module):
    """Wherever they stand: in functions, and under TYPE_CHECKING too."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in TREES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def within(package):
    return [module for module in TREES if f"{module}.".startswith(f"jaxgrowth.{package}.")]


def test_imports_flow_one_way():
    for k, package in enumerate(ORDER):
        later = tuple(f"jaxgrowth.{name}" for name in ORDER[k + 1 :])
        assert [(m, x) for m in within(package) for x in imports(m) if x.startswith(later)] == []


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(imports(module)) & TREES.keys() for module in TREES}
    assert set(TopologicalSorter(graph).static_order()) == TREES.keys()


def test_the_engine_never_sees_tables():
    names = [name for module in within("engine") for name in imports(module)]
    assert [name for name in names if name.startswith(("pandas", "jaxgrowth.data"))] == []


def kinds_of(cls):
    return {name for sub in cls.__subclasses__() for name in (sub.__name__, *kinds_of(sub))}


def class_tests(node):
    """The parts of `node` that name a class to be tested for."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
        return node.args[1:]
    if isinstance(node, ast.Compare) and any(
        x in ast.unparse(node) for x in ("type(", "__class__")
    ):
        return [node]
    return [node.cls] if isinstance(node, ast.MatchClass) else []


def test_only_the_models_know_which_class_a_model_is():
    assert all(getattr(jg, name) for name in jg.__all__)  # which defines every model
    kinds = kinds_of(Model)
    assert {"SDE", "OU", "PolynomialSDE", "LMM"} <= kinds
    found = [
        (module, ast.unparse(node))
        for module in TREES.keys() - set(within("models"))
        for node in ast.walk(TREES[module])
        for part in class_tests(node)
        if kinds & {getattr(x, "id", getattr(x, "attr", "")) for x in ast.walk(part)}
        or ("type(" in (text := ast.unparse(part)) and "model" in text)
    ]
    assert found == []


def test_a_folder_holds_about_ten_files():
    folders = [PACKAGE / package for package in ORDER[:6]]
    folders += [path for folder in folders for path in folder.rglob("*") if path.is_dir()]
    assert [f.name for f in folders if len(list(f.glob("[a-z]*.py"))) > 12] == []
