import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "episodes": {"relshot.episodes"},
    "methods": {"relshot.episodes", "relshot.methods", "torch"},
    "leaderboards": {"relshot.episodes", "relshot.leaderboards"},
    "harness": {
        "relshot.episodes",
        "relshot.methods",
        "relshot.leaderboards",
        "relshot.harness",
        "torch",
        "mlflow",
    },
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_flow_one_way(package):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {f"{prefix}{alias.name}." for alias in node.names}
    watched = MAY_IMPORT["harness"]
    found = {name for name in watched if any(i.startswith(f"{name}.") for i in imported)}
    assert found == MAY_IMPORT[package]


def test_the_wheel_is_complete_and_takes_no_bare_name(tmp_path):
    ignore = shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignore)
    files = [source / "cli.py", *(p for name in MAY_IMPORT for p in (source / name).rglob("*"))]
    expected = {
        f"relshot/{path.relative_to(source).as_posix()}" for path in files if path.is_file()
    }
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(tmp_path / "site")

    (tmp_path / "methods.py").write_text("MINE = True")
    code = "import methods, relshot.methods; print(methods.MINE, relshot.methods.__file__)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    shown = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    )
    assert shown.strip() == f"True {tmp_path / 'site/relshot/methods/__init__.py'}"


@pytest.mark.parametrize("module", ["cli", "harness", "leaderboards", "benchmarks.__main__"])
def test_importing_loads_no_slow_library(module):
    code = f"import sys, relshot.{module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"matplotlib", "mlflow", "pandas", "scipy", "torch", "transformers"}
