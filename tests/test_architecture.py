import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def layers():
    """Each listed module's height, from the table in the docs."""
    table = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    rows = [re.findall(r"`([\w.]+)`", cell) for cell in re.findall(r"^\|[^|]+\| (`[^|]+) \|", table, re.M)]
    return {name: height for height, row in enumerate(reversed(rows)) for name in row}


def test_imports_go_down_the_layers_and_never_in_a_circle():
    heights, graph = layers(), {}

    def unit(module):
        return max((name for name in heights if f"{module}.".startswith(f"{name}.")), key=len)

    for path in (ROOT / "smplifyx_cam").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT / "smplifyx_cam").with_suffix("").parts)
        for node in ast.parse(path.read_bytes()).body if module != "__init__" else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("smplifyx_cam"):
                for alias in node.names:
                    imported = unit(f"{node.module}.{alias.name}".removeprefix("smplifyx_cam."))
                    assert heights[imported] <= heights[unit(module)], f"{module} imports {imported}"
                    graph.setdefault(unit(module), set()).update({imported} - {unit(module)})
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(heights)


def modules_after(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()


def test_the_command_line_starts_without_numpy_or_torch():
    assert not {"numpy", "torch"} & set(modules_after("import smplifyx_cam.cli.app"))


def test_fitting_never_imports_training_code():
    loaded = modules_after("from smplifyx_cam import fit_images, fit_video, fit_views")
    assert "smplifyx_cam.fitting.single_view" in loaded
    assert not [
        name for name in loaded if name.startswith(("smplifyx_cam.training", "smplifyx_cam.synthetic"))
    ]
