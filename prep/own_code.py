"""A hash of the code behind a user's extractor, so that editing it never serves the old results."""

import ast
import inspect
import sys

import xxhash

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def code_digest(kind: type) -> str:
    """Covers the class's module, less comments and the classes and functions that the class never comes to name."""
    try:
        body = ast.parse(inspect.getsource(sys.modules[kind.__module__])).body
    except (OSError, TypeError):
        # A notebook or a compiled module has no source, which leaves `version`.
        return ""
    unused = [node for node in body if isinstance(node, _DEFINITIONS)]
    used = [node for node in body if not isinstance(node, _DEFINITIONS)]
    names = {kind.__qualname__.partition(".")[0]}
    while True:
        names |= {node.id for statement in used for node in ast.walk(statement) if isinstance(node, ast.Name)}
        reached = [node for node in unused if node.name in names]
        if not reached:
            return xxhash.xxh3_64_hexdigest("\n".join(map(ast.unparse, used)).encode())
        used += reached
        unused = [node for node in unused if node not in reached]
