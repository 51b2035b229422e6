"""A layer is a row of records. Each is a length and a marshalled tuple, and some are followed by bytes.

    FORMAT, sandbox, seconds, contexts, folders   first, once
    DELETED, keys
    PLAIN, {key: value}                           values that marshal keeps exactly
    MODULE, key, description
    LOST, key, reason, reported
    VALUE, key                                    begins a pickle, which shares its memo with those before it
    PICKLE, size                                  and that many bytes of it
    BUFFER, size, layout                          and that many bytes, which the pickle takes out of band
    END, entries                                  ends it, with the memo's size, or with 0 if it was abandoned
"""

import builtins
import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import Namespace, Write

FORMAT = "sealbox variables 1"
DELETED, PLAIN, MODULE, LOST, VALUE, PICKLE, BUFFER, END = range(8)
MARSHAL_VERSION = 4  # Every supported Python reads it.
BATCH = 1 << 16
MAX_HELD = 32 << 20  # Of one variable's pickle, in memory at a time.


def record(*fields: object) -> bytes:
    data = marshal.dumps(fields, MARSHAL_VERSION)  # type: ignore[arg-type]
    return len(data).to_bytes(4, "little") + data


def given_objects(namespaces: "list[Namespace]") -> list[object]:
    """Return the memo's first entries: the containers that each process has its own of."""
    return [vars(builtins), sys.modules, sys.path, sys.argv, *namespaces]


class Output:
    """Gathers small writes, and passes large ones on without a copy."""

    def __init__(self, write: "Write", room: int) -> None:
        self.send, self.room, self.batch = write, room, bytearray()

    def write(self, data: bytes | memoryview) -> None:
        self.room -= len(data)
        if len(self.batch) + len(data) > BATCH:
            self.flush()
        if len(data) > BATCH:
            self.send(data)
        else:
            self.batch += data

    def flush(self) -> None:
        if self.batch:
            self.send(bytes(self.batch))
            self.batch.clear()
