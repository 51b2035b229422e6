"""pandas' record of which frames share memory. Without it, a write to one would reach the others."""

from .reducing import Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import Reduced
    from .reducers import Reducers


def reduce_references(references: object, reducers: "Reducers") -> "Reduced":
    return make_references, (type(references),)


def make_references(kind: type) -> object:
    return kind()


def reduce_block(block: "Any", reducers: "Reducers") -> "Reduced | None":
    if getattr(block, "refs", None) is None:
        return None
    make, arguments = block.__reduce__()
    return join_block, (Call(make, *arguments), block.refs)


def join_block(block: "Any", references: "Any") -> object:
    return type(block)(block.values, block.mgr_locs, block.ndim, refs=references)


def reduce_series_manager(manager: "Any", reducers: "Reducers") -> "Reduced":
    """Its own way takes the array out of the block."""
    return type(manager), (manager.blocks[0], manager.axes[0])


def reduce_index(index: "Any", reducers: "Reducers") -> "Reduced | None":
    # A RangeIndex has no memory to share.
    if vars(index).get("_references") is None:
        return None
    make, arguments, *state = index.__reduce__()
    return None if any(state) else (join_index, (Call(make, *arguments), index._references))


def join_index(index: "Any", references: "Any") -> object:
    index._references = references
    references.add_index_reference(index)
    return index
