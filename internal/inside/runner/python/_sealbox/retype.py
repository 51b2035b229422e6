"""Changes the type of a dictionary in place, which Python itself allows only among classes written in Python.

Python looks names up fast in a plain dict, and through its methods in any other. So a dictionary of
names can be watched for a while, and then cost nothing again, even to functions that already hold it.
"""

import ctypes

# An object's type is the last field of its header, in free-threaded builds too.
TYPE_OFFSET = object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)

pointer_at = ctypes.c_void_p.from_address


def retype(names: "dict[str, object]", kind: type) -> None:
    """Give a dictionary another type: dict, or a subclass that has no fields and is never freed."""
    present = type(names)
    if present is kind:
        return
    pointer = pointer_at(id(names) + TYPE_OFFSET)
    # Another thread may have changed the type meanwhile, so any of them will do.
    known = pointer.value in (id(present), id(type(names)), id(dict), id(kind))
    if not known or kind.__basicsize__ != dict.__basicsize__ or kind.__dictoffset__ or kind.__weakrefoffset__:
        raise RuntimeError("saved variables cannot be loaded in this build of Python")
    pointer.value = id(kind)
