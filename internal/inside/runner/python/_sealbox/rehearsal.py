"""Goes through a script's usual steps ahead of its call.

A fork shares its memory until it touches it, and copying those pages is most
of a short script's time. A rehearsal leaves nothing else behind.
"""

import gc
import select
import sys

from . import call, ending, execute, script, streams

CODE = b"print(str(1 + 1)[:0], end='')"
HEADER = b"".join(call.LENGTH.pack(len(field)) + field for field in (b"code", CODE, b"cpus", b"1"))
# While calls come faster than this, a rehearsal takes more time from them than it saves.
PAUSE_SECONDS = 0.025
# With libraries it saves far more, so it is left out only for a guest that was forked for a call.
LIBRARY_PAUSE_SECONDS = 0.002


def run() -> None:
    """Copy the pages that a call will touch, unless it comes soon."""
    libraries = sys.modules.get("_sealbox.libraries")
    if libraries and not libraries.hidden.libraries:
        libraries = None  # It has standard modules alone.
    if select.select([call.CALL_FD], [], [], LIBRARY_PAUSE_SECONDS if libraries else PAUSE_SECONDS)[0]:
        return
    path = script.file_name(call.Call(HEADER, None), "main.py")
    execute.run(execute.build(CODE, path), vars(execute.new_script_main(path)))
    streams.flush()
    gc.collect()
    ending.with_finalizers(gc.get_objects())
    if libraries:
        libraries.rehearse()
