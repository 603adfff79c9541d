import ast
from pathlib import Path

ORDER = ["data", "engine", "models", "storage", "inference", "analyses", "datasets"]
ORDER += ["plot", "report", "cli"]
PACKAGE = Path(__file__).parents[1] / "jaxgrowth"


def imports(package):
    for file in (PACKAGE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def test_imports_flow_one_way():
    for k, package in enumerate(ORDER):
        later = tuple(f"jaxgrowth.{name}" for name in ORDER[k + 1 :])
        assert [name for name in imports(package) if name.startswith(later)] == []


def test_the_engine_never_sees_tables():
    assert [
        name for name in imports("engine") if name.startswith(("pandas", "jaxgrowth.data"))
    ] == []
