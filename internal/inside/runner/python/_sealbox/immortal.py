"""Makes the zygote's code and constants immortal, as Python's own are from 3.12.

To use an object is to count a reference to it, and so to copy the page that it
is on. An immortal object is not counted. Lists, sets, dictionaries of data and
other instances stay mortal, so what a guest puts in them ends when it would.
"""

import _weakref
import ctypes
import gc
import sys
from types import CodeType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType

from .ending import has_finalizer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# In these an object begins with a 32-bit count, and is immortal if that is None's.
VERSIONS = ((3, 12), (3, 13), (3, 14))
CONSTANTS = (str, bytes, int, float, tuple, frozenset)
DEFINITIONS = (CodeType, ModuleType, GetSetDescriptorType, MemberDescriptorType, property, classmethod)

count_at = ctypes.c_uint32.from_address


def immortalize() -> None:
    if sys.version_info[:2] not in VERSIONS or not is_laid_out_as_known():
        return
    immortal = count_at(id(None)).value
    # By id, as a library's metaclass may refuse to be hashed or compared.
    lasting = dict.fromkeys(map(id, CONSTANTS + DEFINITIONS), True)
    layer = gc.get_objects()
    while layer:
        for thing in layer:
            kind = type(thing)
            if id(kind) not in lasting:
                lasting[id(kind)] = callable(thing) and is_function_or_class(kind)
            if lasting[id(kind)]:
                count_at(id(thing)).value = immortal
            if kind is ModuleType:
                count_at(id(vars(thing))).value = immortal
        # The collector does not list objects that can be in no cycle.
        layer = [part for part in parts_of(layer) if not gc.is_tracked(part) and count_at(id(part)).value != immortal]


def is_laid_out_as_known() -> bool:
    """A free-threaded build keeps its counts elsewhere."""
    holders = [object()]
    count = count_at(id(holders[0]))
    holders *= 5
    return count.value == 5


def is_function_or_class(kind: type) -> bool:
    """Of things that can be called, leave out those whose end can be noticed."""
    return not has_finalizer(kind) and not issubclass(kind, (MethodType, _weakref.ref))


def parts_of(things: "list[Any]") -> list[object]:
    parts = gc.get_referents(*things)
    for thing in things:
        if type(thing) is CodeType:
            parts += thing.co_consts, thing.co_names, thing.co_name, thing.co_qualname, thing.co_filename
        elif type(thing) is dict:
            parts += thing
    return parts
