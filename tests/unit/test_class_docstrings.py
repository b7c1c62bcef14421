import ast
from pathlib import Path

import trioqueue

PACKAGE = Path(trioqueue.__file__).parent


def test_every_class_says_what_it_is_for():
    undocumented = [
        f"{path.relative_to(PACKAGE)}: {node.name}"
        for path in sorted(PACKAGE.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert undocumented == []
