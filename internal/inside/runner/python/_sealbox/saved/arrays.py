"""numpy arrays. Their memory goes out and comes in without a copy, and views go on sharing it."""

import array
import mmap

from . import modules
from .reducing import Unsaveable, made_then_filled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import Reduced
    from .reducers import Reducers

numpy = modules.import_module("numpy")
pickle = modules.import_pickle()


def reduce_array(thing: "Any", reducers: "Reducers") -> "Reduced | None":
    kind = type(thing)
    if kind is not numpy.ndarray:
        return reduce_subclass(thing, reducers)
    root = root_of(thing)
    if root is not thing and thing.size and not (reducers.copy_views and may_copy(thing, root, reducers)):
        return reduce_view(thing, root)
    if root is thing:
        reducers.new_arrays[id(thing)] = thing
    if thing.dtype == object and thing.size and is_dense(thing):
        state = in_memory_order(thing).reshape(-1).tolist(), thing.flags.writeable
        return made_then_filled(make_for_objects, (thing.shape, thing.strides), fill_with_objects, state)
    if thing.dtype.hasobject or not thing.nbytes:
        return None
    owner = thing.base.obj if type(thing.base) is memoryview else thing.base
    if type(owner) in (bytearray, array.array):
        return make_view, (owner, address(thing) - address(numpy.frombuffer(owner, "u1")), *layout_of(thing))
    dense = thing if is_dense(thing) else thing.copy()
    # The pickler is shown an empty buffer. In its place the loader makes an array, and reads straight into it.
    stand_in = pickle.PickleBuffer(bytearray())
    simple = thing.dtype.isbuiltin == 1 or thing.dtype.kind in "SUMm" and not thing.dtype.metadata
    form = thing.dtype.char if thing.dtype.isbuiltin == 1 else thing.dtype.str if simple else pickle.dumps(thing.dtype)
    reducers.layouts[id(stand_in)] = (dense.shape, form, dense.strides), bytes_of(dense)
    return set_writeable, (stand_in, thing.flags.writeable)


def make_for_objects(shape: tuple[int, ...], strides: tuple[int, ...]) -> object:
    return numpy.ndarray(shape, object, strides=strides)


def fill_with_objects(thing: "Any", state: tuple[list[object], bool]) -> None:
    items, writeable = state
    in_memory_order(thing).reshape(-1)[:] = numpy.fromiter(items, object, len(items))
    set_writeable(thing, writeable)


def reduce_subclass(thing: "Any", reducers: "Reducers") -> "Reduced | None":
    kind = type(thing)
    if isinstance(thing, numpy.memmap) and type(thing.base) is mmap.mmap:
        if thing.mode == "c" or thing.filename is None:
            raise Unsaveable("a memory map whose contents are in no named file")
        mode, order = "r" if thing.mode == "r" else "r+", "C" if thing.flags.c_contiguous else "F"
        return kind, (thing.filename, thing.dtype, mode, thing.offset, thing.shape, order)
    if kind.__reduce__ is not numpy.ndarray.__reduce__ or kind.__reduce_ex__ is not numpy.ndarray.__reduce_ex__:
        return None
    # numpy's own way drops a subclass's attributes.
    attributes = {name: value for name, value in getattr(thing, "__dict__", {}).items() if name != "_mmap"}
    plain = numpy.ndarray.view(thing, numpy.ndarray)
    if root_of(thing) is thing:
        return made_then_filled(make_owner, (kind, plain.copy("K")), fill_subclass, attributes)
    return made_then_filled(numpy.ndarray.view, (plain, kind), fill_subclass, attributes)


def make_owner(kind: type, contents: "Any") -> object:
    made = numpy.ndarray.__new__(kind, contents.shape, contents.dtype, strides=contents.strides)
    numpy.ndarray.view(made, numpy.ndarray)[...] = contents
    return made


def fill_subclass(thing: object, attributes: dict[str, object]) -> None:
    if attributes:
        vars(thing).update(attributes)


def root_of(thing: "Any") -> "Any":
    """Return the last array in the chain of bases whose memory is in one piece."""
    root, base = thing, thing.base
    while isinstance(base, numpy.ndarray) or type(base).__name__ in ("DummyArray", "memoryview"):
        if isinstance(base, numpy.ndarray) and is_dense(base):
            root = base
        base = base.obj if type(base) is memoryview else base.base
    return root


def may_copy(view: "Any", root: "Any", reducers: "Reducers") -> bool:
    """Whether a view can stand alone, as nothing else that is saved shares its memory."""
    taken = (*reducers.saved_arrays.values(), *reducers.new_arrays.values())
    if any(numpy.may_share_memory(view, each) for each in taken):
        return False
    reducers.new_arrays[id(view)] = view
    return True


def reduce_view(view: "Any", root: "Any") -> "Reduced":
    if view.dtype.hasobject and not (view.dtype == root.dtype == object):
        raise Unsaveable(f"a view of an array of {root.dtype}")
    return make_view, (root, address(view) - address(root), *layout_of(view))


def layout_of(view: "Any") -> tuple[object, ...]:
    return view.shape, view.dtype, view.strides, view.flags.writeable


def make_view(root: "Any", offset: int, shape: "Any", dtype: "Any", strides: "Any", writeable: bool) -> object:
    is_array = isinstance(root, numpy.ndarray)
    locked = is_array and writeable and not root.flags.writeable
    if locked:
        root.flags.writeable = True  # It was locked after the view was made.
    if dtype.hasobject:
        start = in_memory_order(root).reshape(-1)[offset // dtype.itemsize :]
        view = numpy.lib.stride_tricks.as_strided(start, shape, strides)
    else:
        memory = in_memory_order(root).reshape(-1).view("u1") if is_array else root
        view = numpy.ndarray(shape, dtype, memory, offset, strides)
    if locked:
        root.flags.writeable = False
    return set_writeable(view, writeable)


def set_writeable(thing: "Any", writeable: bool) -> object:
    if not writeable:
        thing.flags.writeable = False
    return thing


def allocate(shape: tuple[int, ...], form: str | bytes, strides: tuple[int, ...]) -> tuple[object, memoryview]:
    """Return a new array, and its memory to read into."""
    made = numpy.ndarray(shape, form if isinstance(form, str) else pickle.loads(form), strides=strides)
    return made, bytes_of(made)


def in_memory_order(thing: "Any") -> "Any":
    plain = numpy.ndarray.view(thing, numpy.ndarray)
    if plain.flags.c_contiguous:
        return plain
    return plain.transpose(sorted(range(plain.ndim), key=lambda axis: -plain.strides[axis]))


def is_dense(thing: "Any") -> bool:
    return bool(thing.flags.forc or in_memory_order(thing).flags.c_contiguous)


def bytes_of(dense: "Any") -> memoryview:
    return memoryview(in_memory_order(dense).reshape(-1).view("u1"))


def address(thing: "Any") -> int:
    start: int = thing.__array_interface__["data"][0]
    return start
