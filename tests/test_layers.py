import ast
from pathlib import Path

import airflow_xcom_offload

PACKAGE = Path(airflow_xcom_offload.__file__).parent
#: A module may import only from its own group and from those above it.
LAYERS = [
    "__init__ errors sizes printable buffers options origin keys",
    "compat",
    "stores",
    "codecs",
    "objects default_folder settings installation reference summary",
    "stored_table stored_value common_io",
    "destination outlet inlet ordinary",
    "writer reader purge",
    "backend offloading switch_back",
    "inspection macros",
    "cleanup lookup",
    "cli viewer operators",
    "plugin provider",
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer.split()}


def imports():
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom | ast.Import):
                for name in node.names:
                    path = f"{node.module}.{name.name}" if isinstance(node, ast.ImportFrom) else name.name
                    yield file.relative_to(PACKAGE).parts[0].removesuffix(".py"), path.split(".")


def test_imports_run_one_way():
    ours = {(user, path[1]) for user, path in imports() if path[0] == PACKAGE.name and RANK.keys() & path[1:2]}
    assert {(user, used) for user, used in ours if user != "__init__" and RANK[used] > RANK[user]} == set()
    assert ("codecs", "stores") not in ours


def test_only_compat_imports_airflow_itself():
    assert {user for user, path in imports() if path[0] == "airflow" and path[1:2] != ["providers"]} == {"compat"}
