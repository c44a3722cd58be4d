import ast
import graphlib

# As in docs/architecture.md. A module imports only from its own layer and those below.
LAYERS = [
    "__init__ __main__ cli server comparisons",
    "segmenter batch engines",
    "pipeline segmentation hints corrections evaluation",
    "outputs report exports",
    "transforms networks",
    "shape_model margins phantom metrics",
    "io",
    "bundle devices processes templates boxes errors version",
]


def imports(node):
    """At run time, so without those for type checking."""
    if isinstance(node, ast.ImportFrom) and node.module.startswith("trusseg."):
        yield node.module.split(".")[1]
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def test_imports_run_one_way(repository):
    depth, graph = {name: level for level, names in enumerate(LAYERS) for name in names.split()}, {}
    for path in (repository / "trusseg").rglob("*.py"):
        part = path.relative_to(repository / "trusseg").parts[0].removesuffix(".py")
        graph.setdefault(part, set()).update(set(imports(ast.parse(path.read_text()))) - {part})
    assert [(part, used) for part, uses in graph.items() for used in uses if depth[used] < depth[part]] == []
    assert set(graphlib.TopologicalSorter(graph).static_order()) == depth.keys()
