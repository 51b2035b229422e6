"""Goes through a script's usual steps while the guest waits for its call.

A fork shares its memory until it touches it, and copying those pages is most
of a short script's time. This copies them ahead, and leaves nothing else behind.
"""

import gc
import marshal
import select
import sys

from . import call, ending, execute, script, streams

CODE = b"print(str(1 + 1)[:0], end='')"
HEADER = marshal.dumps((CODE, b"", False, False, False, 1, (), (), b"", ()))
# A guest that was forked for a call has it by then.
PAUSE_SECONDS = 0.002


def run() -> None:
    stand_in = call.Call(HEADER, None)
    path = script.file_name(stand_in, "main.py")
    execute.may_import(CODE)
    execute.run(execute.build(CODE, path), vars(script.new_main(path)))
    streams.flush()
    gc.collect()
    ending.with_finalizers(gc.get_objects())
    libraries = sys.modules.get("_sealbox.libraries")
    if libraries and not select.select([call.CALL_FD], [], [], PAUSE_SECONDS)[0]:
        libraries.rehearse()
