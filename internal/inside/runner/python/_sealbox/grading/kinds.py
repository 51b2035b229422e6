"""The types that cross as data, besides None, bool, int, float, str and bytes. No subclass of one does."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

MAX_ARRAY_ITEMS = 1 << 24
# Reducing a fraction, or reading a decimal, takes more than linear time.
MAX_FRACTION_BITS = 1 << 18
MAX_DECIMAL_LENGTH = 1 << 16
MAX_FIELDS = 256
# These types cross as values too, such as for a defaultdict.
PLAIN_TYPES = (bool, int, float, complex, str, bytes, bytearray, list, tuple, dict, set, frozenset)


class Kind:
    """A value is made from its head. One that can change is then filled with its body, and again when it has."""

    def __init__(
        self,
        module: str,
        name: str,
        head: "Callable[[Any], Sequence[Any]]" = lambda _: (),
        make: "Callable[[Any, list[Any]], Any]" = lambda kind, _: kind(),
        body: "Callable[[Any], list[Any]] | None" = None,
        fill: "Callable[[Any, Any], object]" = lambda value, items: None,
    ) -> None:
        self.module, self.name, self.head, self.make, self.body, self.fill = module, name, head, make, body, fill

    def load(self) -> "Any":
        return getattr(__import__(self.module), self.name)


def exactly(parts: "Sequence[Any]", *types: "type | tuple[type, ...]") -> "Sequence[Any]":
    """A constructor must not be given a handle, whose methods would run in the middle of a message."""
    for part, wanted in zip(parts, types, strict=True):
        if type(part) not in (wanted if isinstance(wanted, tuple) else (wanted,)):
            raise TypeError("a part has the wrong type")
    return parts


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def record(module: str, name: str, fields: str, *types: "type | tuple[type, ...]") -> Kind:
    return Kind(
        module,
        name,
        lambda value: [getattr(value, field) for field in fields.split()],
        lambda kind, parts: kind(*exactly(parts, *types)),
    )


def pairs(mapping: "Any") -> "list[Any]":
    return [part for pair in mapping.items() for part in pair]


def fill_mapping(mapping: "Any", items: "Any") -> None:
    mapping.clear()
    parts = iter(items)
    for key, value in zip(parts, parts, strict=True):
        mapping[key] = value


def fill_sequence(sequence: "Any", items: "Any") -> None:
    sequence.clear()
    sequence.extend(items)


def fill_set(members: "set[Any]", items: "Any") -> None:
    members.clear()
    members.update(items)


def fill_bytes(array: bytearray, items: "Any") -> None:
    array[:] = exactly(list(items), bytes)[0]


def fill_maps(chain: "Any", items: "Any") -> None:
    chain.maps = list(items)
    require(all(isinstance(each, dict) for each in chain.maps), "a ChainMap holds more than dictionaries")


def make_fraction(kind: "Any", parts: "list[Any]") -> "Any":
    require(max(n.bit_length() for n in exactly(parts, int, int)) <= MAX_FRACTION_BITS, "a Fraction is too long")
    return kind(*parts)


def make_decimal(kind: "Any", parts: "list[Any]") -> "Any":
    require(len(exactly(parts, str)[0]) <= MAX_DECIMAL_LENGTH, "a Decimal is too long")
    return kind(*parts)


def make_from_iso(kind: "Any", parts: "list[Any]") -> "Any":
    return kind.fromisoformat(*exactly(parts, str))


named_tuples: "dict[tuple[str, str], Any]" = {}


def make_named_tuple(factory: "Any", parts: "list[Any]") -> "Any":
    name, fields = exactly(parts[:2], str, str)
    require(len(parts) <= MAX_FIELDS and len(name + fields) <= 64 * MAX_FIELDS, "a named tuple has too many fields")
    if (name, fields) not in named_tuples:
        named_tuples[name, fields] = factory(name, fields, rename=True)
    return named_tuples[name, fields](*parts[2:])


def is_plain_dtype(text: str) -> bool:
    """Any other holds pointers, or fields with names."""
    return (
        3 <= len(text) <= 16
        and text[0] in "<>|"
        and text[1] in "biufcSUmM"
        and text[2:].strip("[]").replace("[", "").isalnum()
    )


def array_of(dtype: str, content: bytes) -> "Any":
    import numpy

    require(is_plain_dtype(dtype), "an array is not of a plain type")
    if dtype[1] == "U":
        require(numpy.frombuffer(content, f"{dtype[0]}u4").max(initial=0) <= sys.maxunicode, "an array is not text")
    return numpy.frombuffer(content, dtype) if content else numpy.zeros(0, dtype)


def make_array(_: "Any", parts: "list[Any]") -> "Any":
    import numpy

    dtype, *shape = exactly(parts, str, *[int] * (len(parts) - 1))
    size = 1
    for length in shape:
        size *= max(length, 1)
        require(size <= MAX_ARRAY_ITEMS, "an array is too large")
    dtype = array_of(dtype, b"").dtype
    require(size * dtype.itemsize <= 8 * MAX_ARRAY_ITEMS, "an array is too large")
    return numpy.zeros(shape, dtype)


def fill_array(array: "Any", items: "Any") -> None:
    array[...] = array_of(array.dtype.str, *exactly(list(items), bytes)).reshape(array.shape)


def make_scalar(_: "Any", parts: "list[Any]") -> "Any":
    (scalar,) = array_of(*exactly(parts, str, bytes))
    return scalar


def scalar_parts(scalar: "Any") -> "list[Any]":
    array = sys.modules["numpy"].array(scalar)
    return [array.dtype.str, array.tobytes()]


INDEX = (int, type(None))
NAMED_TUPLE = Kind("collections", "namedtuple", lambda v: [type(v).__name__, " ".join(v._fields), *v], make_named_tuple)
ARRAY = Kind("numpy", "ndarray", lambda v: [v.dtype.str, *v.shape], make_array, lambda v: [v.tobytes()], fill_array)
SCALAR = Kind("numpy", "generic", scalar_parts, make_scalar)
KINDS = (
    Kind("builtins", "list", body=list, fill=fill_sequence),
    Kind("builtins", "tuple", tuple, lambda kind, parts: kind(parts)),
    Kind("builtins", "dict", body=pairs, fill=fill_mapping),
    Kind("builtins", "set", body=list, fill=fill_set),
    Kind("builtins", "frozenset", tuple, lambda kind, parts: kind(parts)),
    Kind("builtins", "bytearray", body=lambda v: [bytes(v)], fill=fill_bytes),
    record("builtins", "complex", "real imag", float, float),
    record("builtins", "range", "start stop step", int, int, int),
    record("builtins", "slice", "start stop step", INDEX, INDEX, INDEX),
    Kind("collections", "OrderedDict", body=pairs, fill=fill_mapping),
    Kind("collections", "Counter", body=pairs, fill=fill_mapping),
    Kind("collections", "UserDict", body=pairs, fill=fill_mapping),
    Kind("collections", "UserList", body=list, fill=fill_sequence),
    record("collections", "UserString", "data", str),
    Kind("collections", "ChainMap", body=lambda v: list(v.maps), fill=fill_maps),
    Kind("collections", "defaultdict", lambda v: [v.default_factory], lambda k, p: k(p[0]), pairs, fill_mapping),
    Kind("collections", "deque", lambda v: [v.maxlen], lambda k, p: k((), *exactly(p, INDEX)), list, fill_sequence),
    Kind("decimal", "Decimal", lambda v: [str(v)], make_decimal),
    Kind("fractions", "Fraction", lambda v: [v.numerator, v.denominator], make_fraction),
    *(Kind("datetime", name, lambda v: [v.isoformat()], make_from_iso) for name in ("date", "time", "datetime")),
    record("datetime", "timedelta", "days seconds microseconds", int, int, int),
    NAMED_TUPLE,
    ARRAY,
    SCALAR,
)
BY_NAME = {(kind.module, kind.name): kind for kind in KINDS}
NUMBERS = {kind: number for number, kind in enumerate(KINDS)}


def kind_of(value: "Any") -> Kind | None:
    cls = type(value)
    kind = BY_NAME.get((cls.__module__, cls.__name__))
    if kind and kind.load() is cls:
        return kind if kind is not ARRAY or is_plain_dtype(value.dtype.str) else None
    if cls.__bases__ == (tuple,) and hasattr(cls, "_fields"):
        return NAMED_TUPLE
    if cls.__module__ == "numpy" and isinstance(value, SCALAR.load()) and is_plain_dtype(value.dtype.str):
        return SCALAR
    return None
