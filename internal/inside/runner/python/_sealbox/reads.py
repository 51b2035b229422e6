"""Finds the global names that a cell may read before it has bound them.

This never decides that variables are loaded. It only spares a cell the cost of watching for a miss that cannot come.
"""

import _ast

from .lookups import ANNOUNCEMENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FUNCTIONS = (_ast.FunctionDef, _ast.AsyncFunctionDef, _ast.Lambda)
COMPREHENSIONS = (_ast.ListComp, _ast.SetComp, _ast.DictComp, _ast.GeneratorExp)


class Reads:
    """Walks a tree in the order in which it runs. `bound` holds the names that are certain to be bound by then."""

    def __init__(self, tree: _ast.Module, watched: "set[str]") -> None:
        self.watched = watched
        self.unbound: set[str] = set()
        self.defined: set[str] = set()  # What the top level binds, whether or not that is certain.
        self.changed = False  # Whether the tree now announces that it deletes a watched name.
        self.bound_globals: set[str] = set()
        self.declared: set[str] | None = None  # The `global` names of the function or class, if this is in one.
        self.block(tree.body, self.bound_globals)

    def block(self, statements: "list[Any]", bound: "set[str]") -> None:
        for statement in statements:
            self.visit(statement, bound)
        statements[:] = [each for statement in statements for each in self.announced(statement)]

    def visit(self, node: "Any", bound: "set[str]") -> None:
        match node:
            case list() if node and isinstance(node[0], _ast.stmt):
                self.block(node, set(bound))  # It may not run, or not to its end.
            case list():
                for each in node:
                    self.visit(each, bound)
            case _ast.Name(ctx=_ast.Store()):
                pass
            case _ast.Name(id=name):
                self.unbound |= {name} - bound
            case _ast.Global(names=names):
                self.unbound |= set(names) - self.bound_globals
                if self.declared is not None:
                    self.declared.update(names)
            case _ast.AugAssign(target=_ast.Name(id=name)):
                self.unbound |= {name} - bound
                self.visit(node.value, bound)
            case _ast.Assign():
                self.visit(node.value, bound)
                self.bind(node.targets, bound)
            case _ast.AnnAssign(value=_ast.expr()):
                self.visit([node.value, node.annotation], bound)
                self.bind([node.target], bound)
            case _ast.Import() | _ast.ImportFrom():
                for alias in node.names:
                    self.define(alias.asname or alias.name.partition(".")[0], bound)
            case _ast.For() | _ast.AsyncFor():
                self.visit([node.iter, node.orelse], bound)
                self.bind([node.target], inner := set(bound))
                self.block(node.body, inner)
            case _ast.With() | _ast.AsyncWith():
                for item in node.items:
                    self.visit(item.context_expr, bound)
                    self.bind([item.optional_vars], bound)
                self.visit(node.body, bound)
            case _ast.ExceptHandler(name=str(name)):
                self.visit(node.type, bound)
                self.block(node.body, bound | {name})
                node.body[:0] = self.announcements([name], node)  # Python deletes it after the handler.
            case _ if isinstance(node, COMPREHENSIONS):
                inner, defined = set(bound), set(self.defined)
                for generator in node.generators:
                    self.visit(generator.iter, inner)
                    self.bind([generator.target], inner)
                    self.visit(generator.ifs, inner)
                self.fields(node, inner, but="generators")
                self.defined = defined
            case _ if isinstance(node, (*FUNCTIONS, _ast.ClassDef)):
                self.definition(node, bound)
            case _ast.AST():
                self.fields(node, bound)

    def fields(self, node: "Any", bound: "set[str]", but: str = "") -> None:
        for field in node._fields:
            if field != but:
                self.visit(getattr(node, field, None), bound)

    def bind(self, targets: "list[Any]", bound: "set[str]") -> None:
        for target in targets:
            if isinstance(target, _ast.Name):
                self.define(target.id, bound)
            elif isinstance(target, _ast.Tuple | _ast.List):
                self.bind(target.elts, bound)
            else:
                self.visit(target, bound)

    def define(self, name: str, bound: "set[str]") -> None:
        bound.add(name)
        if self.declared is None and name in self.watched:
            self.defined.add(name)

    def definition(self, node: "Any", bound: "set[str]") -> None:
        self.fields(node, bound, but="body")
        outer, self.declared = self.declared, set()
        if isinstance(node, _ast.ClassDef):
            # Its methods do not see what it binds, so each statement begins anew.
            for statement in node.body:
                self.visit(statement, set(bound))
            node.body[:] = [each for statement in node.body for each in self.announced(statement)]
        else:
            given = node.args
            parameters = (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg)
            inner = bound | {each.arg for each in parameters if each}
            if outer is None and not getattr(node, "decorator_list", True):
                inner.add(node.name)  # Nothing can call it before it has its name.
            self.visit(node.body, inner)
        self.declared = outer
        if not isinstance(node, _ast.Lambda):
            self.define(node.name, bound)

    def announced(self, statement: "Any") -> "list[Any]":
        """No dictionary is told when a global is deleted, so the code itself must say so."""
        names = deleted_names(statement.targets) if isinstance(statement, _ast.Delete) else []
        return [*self.announcements(names, statement), statement]

    def announcements(self, names: "list[str]", place: "Any") -> "list[Any]":
        statements = []
        for name in names:
            if name in self.watched and (self.declared is None or name in self.declared):
                source = "\n" * (place.lineno - 1) + ANNOUNCEMENT.format(name)
                tree: Any = compile(source, "", "exec", _ast.PyCF_ONLY_AST, True)
                statements += tree.body
                self.changed = True
        return statements


def deleted_names(targets: "list[Any]") -> "list[str]":
    names = []
    for target in targets:
        names += [target.id] if isinstance(target, _ast.Name) else deleted_names(getattr(target, "elts", []))
    return names
