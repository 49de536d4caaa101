"""List the public names that a checkout's modules define, for the test that later versions still offer them.

python scripts/public_names.py CHECKOUT > tests/released/COMMIT.txt
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path


def defined(source: str) -> Iterator[str]:
    for statement in ast.parse(source).body:
        match statement:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
                yield name
            case ast.Assign(targets=targets):
                yield from (node.id for node in ast.walk(targets[0]) if isinstance(node, ast.Name) and _stored(node))


def _stored(node: ast.Name) -> bool:
    return isinstance(node.ctx, ast.Store)


def main(checkout: Path) -> None:
    for file in sorted([*checkout.glob("contextual_envs/**/*.py"), *checkout.glob("cdcwm_agent/**/*.py")]):
        module = ".".join(file.relative_to(checkout).with_suffix("").parts).removesuffix(".__init__")
        print(module, *(name for name in defined(file.read_text(encoding="utf-8")) if not name.startswith("_")))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
