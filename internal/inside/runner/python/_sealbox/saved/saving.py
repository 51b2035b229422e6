"""Decides what goes into a layer. Small plain values and modules need no pickler, which is slow to load."""

import sys
import time

from .. import notebook, session
from . import reasons, records, settings
from .records import record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from . import Lost, Namespace, Write

MAX_KEYS = 9500  # The server takes 10,000 in all layers.
MAX_REASON = 300
PLAIN_ITEMS = 2000
PLAIN_BYTES = 1 << 16
ModuleType = type(sys)
# Python and sealbox put these in each namespace.
NOT_VARIABLES = frozenset(
    "__builtins__ __name__ __doc__ __package__ __loader__ __spec__ __warningregistry__ __annotate__ "
    "__conditional_annotations__ get_ipython <value>".split()
)


class Saving:
    def __init__(
        self, namespaces: "dict[str, Namespace]", write: "Write", sandbox: str, room: int, seconds: float
    ) -> None:
        self.namespaces, self.sandbox, self.seconds = namespaces, sandbox, seconds
        self.deadline = time.monotonic() + seconds
        self.output = records.Output(write, room)
        self.lost: dict[str, str] = {}

    def run(self, whole: bool, deleted: "Iterable[str]", reported: bool) -> "tuple[list[str], Lost]":
        values = settings.changes(whole)
        scopes = sys.modules.get(f"{__package__}.scopes")
        unsure = scopes.put_back(values) if scopes and whole else []
        keyless = self.add_variables(values)
        for key in reasons.keys() & values.keys():
            del reasons[key]
        earlier = dict(list(reasons.items())[: max(MAX_KEYS - len(values), 0)])
        gone = [key for key in deleted if key not in values and key not in earlier]
        keys = [*values, *earlier, *gone]
        if keys:
            self.write_values(values, gone, reserve=min(self.output.room // 4, len(keys) * 2 * MAX_REASON))
            for key, reason in (self.lost | earlier).items():
                data = record(records.LOST, key, reason, reported or key in earlier or key == "_")
                if len(data) <= self.output.room:
                    self.output.write(data)
            self.output.flush()
        # The last cell's value is no variable that the code has named.
        return keys, [*(each for each in self.lost.items() if each[0] != "_"), *keyless, *unsure]

    def add_variables(self, values: "dict[str, Any]") -> "Lost":
        """Add each variable under its key, and return those that can have none."""
        keyless = []
        for context, namespace in self.namespaces.items():
            for name, value in variables_in(namespace):
                key = f"{context} {name}" if context else name
                if not (type(name) is str and settings.is_key(key) and name[:1] not in "<" and " " not in name):
                    keyless.append((ascii(key)[:200], "its name cannot be saved"))
                elif len(values) >= MAX_KEYS:
                    keyless.append((key, f"there are more than {MAX_KEYS:,} variables"))
                else:
                    values[key] = value
        return keyless

    def write_values(self, values: "dict[str, Any]", gone: list[str], reserve: int) -> None:
        """Write settings, then modules, then the rest, as each may need those before it in order to load."""
        output = self.output
        early = {key: value for key, value in values.items() if key[0] == "<" and is_plain([value])}
        imported = {key: value for key, value in values.items() if type(value) is ModuleType}
        rest = {key: value for key, value in values.items() if key not in early and key not in imported}
        plain = record(records.PLAIN, rest) if is_plain(list(rest.values())) else b""
        folders = {}
        if imported or not plain:
            from . import modules

            folders = modules.own_folders()
        head = record(records.FORMAT, self.sandbox, self.seconds, list(self.namespaces), folders)
        head += record(records.DELETED, gone)
        if len(head) > output.room:
            raise OSError("the sandbox has no room left")
        output.write(head)
        output.room -= reserve
        for key, value in early.items():
            self.write_small(key, record(records.PLAIN, {key: value}))
        for key, module in imported.items():
            if description := modules.describe(module):
                self.write_small(key, record(records.MODULE, key, description))
            else:
                self.lose(key, "it is a module that cannot be imported by its name")
        if plain and len(plain) <= output.room:
            output.write(plain)
        elif rest:
            from . import pickling

            pickling.write_all(rest, list(self.namespaces.values()), output, self.deadline, self.lose)
        output.room += reserve

    def write_small(self, key: str, data: bytes) -> None:
        if len(data) <= self.output.room:
            self.output.write(data)
        else:
            self.lose(key, "the sandbox had no room left for it")

    def lose(self, key: str, reason: str) -> None:
        self.lost[key] = reason[:MAX_REASON]


def variables_in(namespace: "Namespace") -> "Iterator[tuple[str, Any]]":
    for name, value in list(dict.items(namespace)):
        if notebook.is_ipythons(name, value):
            if name in session.displacing:
                yield name, session.displacing[name]
        elif name not in NOT_VARIABLES and (name != "__annotations__" or value):
            yield name, value


def is_plain(values: "list[Any]") -> bool:
    """Whether these are few, small, and made only of what marshal keeps exactly. The list is used up."""
    items = size = 0
    while values:
        value = values.pop()
        kind = type(value)
        if kind is str or kind is bytes:
            size += len(value)
        elif kind is int:
            size += value.bit_length() // 8
        elif kind is list or kind is tuple or kind is dict:
            items += len(value) + 1
            if items > PLAIN_ITEMS or value is sys.path or value is sys.argv:
                return False
            values += value
            if kind is dict:
                values += value.values()
        elif not (kind is float or kind is bool or value is None):
            return False
    return size <= PLAIN_BYTES
