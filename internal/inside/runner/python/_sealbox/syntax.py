"""Finds the lines of a cell that are not Python, and turns them into calls of magics.py."""

import ast
import re
import textwrap
import warnings

LINE = re.compile(r"(\s*)(?:([^=!%#]+?)\s*=\s*)?(!!|!|%)(.*)", re.DOTALL)
HELP = re.compile(r"(\s*)(?:\?\??([%\w.*]*)|([%\w.*\[\]]+)\?\??)\s*")
MAGICS = "__import__('_sealbox.magics').magics"
# These need no IPython, even where it is installed.
OWN = {"!", "matplotlib", "pip"}


def translate(text: str) -> tuple[str, set[str]]:
    """Return a cell as Python, line for line, and the magics that it uses. Only what the parser refuses is touched."""
    text = text.replace("\r\n", "\n")
    if text.lstrip().startswith(">>>"):
        text = re.sub(r"(?m)^ *(>>>|\.\.\.)( |$)", "", text)
    if text.lstrip().startswith("%%"):
        head, _, body = text.lstrip()[2:].partition("\n")
        name, _, rest = head.strip().partition(" ")
        return f"{MAGICS}.magic({'%' + name!r}, {rest.strip()!r}, {body!r})", {f"%{name}"}
    lines = textwrap.dedent(text).split("\n") if text.lstrip("\n")[:1].isspace() else text.split("\n")
    used = set()
    while (index := refused_line(lines)) is not None:
        if asked := HELP.fullmatch(lines[index]):
            lines[index] = f"{asked[1]}%pinfo {asked[2] or asked[3] or ''}"
        if not (match := LINE.fullmatch(lines[index])):
            break
        indent, target, mark, rest = match.groups()
        following = index + 1
        while rest.endswith("\\") and following < len(lines):
            rest, lines[following] = rest[:-1] + " " + lines[following], ""
            following += 1
        if mark == "%":
            name, _, rest = rest.partition(" ")
        else:
            name = "sx" if target or mark == "!!" else "!"
        used.add(name)
        lines[index] = f"{indent}{f'{target} = ' if target else ''}{MAGICS}.magic({name!r}, {rest.strip()!r})"
    return "\n".join(lines), used


def parse(text: str) -> ast.Module:
    """The cell's warnings are given once, when it is compiled."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def statements(text: str) -> list[ast.stmt]:
    """Return a cell's statements, or none if it is not valid."""
    try:
        return parse(translate(text)[0]).body
    except (SyntaxError, ValueError):
        return []


def refused_line(lines: list[str]) -> int | None:
    try:
        parse("\n".join(lines))
    except SyntaxError as error:
        if error.lineno and error.lineno <= len(lines):
            return error.lineno - 1
    return None
