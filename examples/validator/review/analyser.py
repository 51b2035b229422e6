"""Looks for dangerous calls in one Python file, which it parses and never runs.

Prints {"verdict": "safe" or "unsafe", "findings": [{"line": N, "message": TEXT}]}.
"""

import ast
import json
from collections.abc import Iterator

DANGEROUS = {
    "eval": "runs a string as code",
    "exec": "runs a string as code",
    "__import__": "loads a module that is named at run time",
    "importlib.import_module": "loads a module that is named at run time",
    "os.system": "runs a shell command",
    "os.popen": "runs a shell command",
    "subprocess.getoutput": "runs a shell command",
    "subprocess.getstatusoutput": "runs a shell command",
    "pickle.load": "runs code that its input names",
    "pickle.loads": "runs code that its input names",
    "marshal.loads": "loads code from its input",
    "yaml.unsafe_load": "runs code that its input names",
    "tempfile.mktemp": "lets another process take the name first",
}


def imported_names(tree: ast.AST) -> dict[str, str]:
    names: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if alias.name == "*":
                    names |= {name.split(".")[1]: name for name in DANGEROUS if name.startswith(f"{node.module}.")}
                else:
                    names[alias.asname or alias.name] = f"{node.module}.{alias.name}"
    return names


def full_name(node: ast.AST, names: dict[str, str]) -> str:
    if isinstance(node, ast.Attribute):
        return f"{full_name(node.value, names)}.{node.attr}".removeprefix("builtins.")
    return names.get(node.id, node.id).removeprefix("builtins.") if isinstance(node, ast.Name) else "?"


def is_built_text(node: ast.AST) -> bool:
    formats = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "format"
    return formats or isinstance(node, (ast.JoinedStr, ast.BinOp))


def problems_of_call(call: ast.Call, name: str) -> Iterator[str]:
    options = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    if name.startswith("subprocess.") and options.get("shell", "False") != "False":
        yield f"{name} runs a shell command"
    if options.get("verify") == "False":
        yield f"{name} does not check the server's certificate"
    if name == "yaml.load" and "SafeLoader" not in ast.unparse(call):
        yield "yaml.load runs code that its input names"
    if name.endswith((".execute", ".executescript")) and call.args and is_built_text(call.args[0]):
        yield "the query is built from text: pass its values as parameters"


def problems(source: bytes) -> Iterator[tuple[int, str]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        # What cannot be read cannot be approved.
        yield getattr(error, "lineno", None) or 1, f"the file cannot be parsed: {error}"
        return
    names = imported_names(tree)
    for node in ast.walk(tree):
        # Any mention counts, so that `run = eval` is found too.
        if isinstance(node, (ast.Name, ast.Attribute)) and (name := full_name(node, names)) in DANGEROUS:
            yield node.lineno, f"{name} {DANGEROUS[name]}"
        elif isinstance(node, ast.Call):
            yield from ((node.lineno, message) for message in problems_of_call(node, full_name(node.func, names)))


with open("under-review.txt", "rb") as file:
    findings = [{"line": line, "message": message} for line, message in sorted(problems(file.read()))]
print(json.dumps({"verdict": "unsafe" if findings else "safe", "findings": findings}))
