"""A Node.js process that runs cells. cells.cjs has the other side.

It is sent a line of JSON for each cell, and answers with one. A cell's number on a
third pipe interrupts it. Its stdin is a file in memory, filled anew for each cell.
Lines that do not begin with "{" are calls of tools and their answers, which are passed on.
"""

import _signal
import json
import os
import select
import subprocess
import time
from resource import RLIMIT_RSS, prlimit
from typing import Any

from .. import lineage, others, report
from ..call import ANSWERS_FD, CHUNK, Call, memory_file
from ..tools.line import Answers
from . import FOLDER, command, write_runner

# The orchestrator kills the whole sandbox a second after its interrupt. To kill Node.js first saves Python's variables.
PATIENCE_SECONDS = 0.8
FLAGS = (
    "--expose-internals",  # For its parser.
    "--experimental-vm-modules",  # For import() in a cell.
    "--no-force-async-hooks-checks",  # An interrupt can end a callback half-way.
)


class Died(Exception):
    """Has the exit code, or a signal's negative."""


class Stuck(Exception):
    pass


class Node:
    def __init__(self, call: Call) -> None:
        write_runner(call)
        self.names: list[str] = []  # Its variables.
        self.count = 0  # Of its cells.
        self.parent = os.getpid()
        self.stdin = memory_file(b"stdin")
        os.set_inheritable(self.stdin, False)
        requests, self.requests = os.pipe()
        interrupts, self.interrupts = os.pipe()
        self.replies, replies = os.pipe()
        theirs = (requests, replies, interrupts)
        os.set_blocking(self.requests, False)
        try:
            argv = [*command(call), *FLAGS, f"{FOLDER}/cells.cjs", *map(str, theirs)]
            # In a session of its own it gets no SIGINT, which would end it.
            self.child = subprocess.Popen(argv, stdin=self.stdin, pass_fds=theirs, start_new_session=True)
        except BaseException:
            self.close_files()
            raise
        finally:
            for fd in theirs:
                os.close(fd)

    def is_alive(self) -> bool:
        """A standby that has taken over has killed it."""
        return self.parent == os.getpid() and self.child.poll() is None

    def close(self) -> None:
        if self.is_alive():
            others.kill(self.child.pid)
            self.child.wait()
        self.close_files()

    def close_files(self) -> None:
        for fd in (self.stdin, self.requests, self.interrupts, self.replies):
            os.close(fd)

    def run(self, request: dict[str, Any], stdin_fd: int | None) -> dict[str, Any]:
        """Run a cell, and return the reply. SIGINT interrupts it."""
        self.deadline: float | None = None
        handler = _signal.signal(_signal.SIGINT, self.interrupt)
        try:
            self.fill_stdin(stdin_fd)
            self.count += 1
            self.set_mark(lineage.current_mark)
            # The last cell may have ended in the middle of a tool's answer.
            line = b"\n%s\n" % json.dumps(request | {"number": self.count}).encode()
            answers = request["tools"] and Answers(request["tools"]["key"])
            reply: dict[str, Any] = json.loads(self.exchange(line, answers))
        except Died as death:
            if self.deadline is not None and death.args[0] == -_signal.SIGABRT:
                raise Stuck from None  # To be stopped half-way was too much for it.
            raise
        finally:
            self.set_mark(None)
            _signal.signal(_signal.SIGINT, handler)
        self.names = reply["names"]
        return reply

    def fill_stdin(self, source: int | None) -> None:
        os.ftruncate(self.stdin, 0)
        at = 0
        while source is not None and (part := os.pread(source, CHUNK, at)):
            at += os.pwrite(self.stdin, part, at)
        os.lseek(self.stdin, 0, os.SEEK_SET)

    def set_mark(self, mark: int | None) -> None:
        """What Node.js starts inherits the cell's mark. With none, it outlives the cell's processes."""
        try:
            hard = prlimit(self.child.pid, RLIMIT_RSS)[1]
            prlimit(self.child.pid, RLIMIT_RSS, (hard if mark is None else mark, hard))
        except OSError:
            pass  # It has ended.

    def interrupt(self, number: int, frame: object) -> None:
        if self.deadline is None:
            self.deadline = time.monotonic() + PATIENCE_SECONDS

    def exchange(self, request: bytes, answers: Answers | None) -> bytes:
        unsent, reply, told = memoryview(request), bytearray(), False
        while not reply.endswith(b"\n"):
            poll = select.poll()
            poll.register(self.replies, select.POLLIN)
            if unsent:
                poll.register(self.requests, select.POLLOUT)
            elif answers:
                poll.register(ANSWERS_FD, select.POLLIN)
            # A signal does not end this wait, so it is short.
            ready = dict(poll.poll(20))
            if self.replies in ready:
                if not (part := os.read(self.replies, CHUNK)):
                    raise Died(self.child.wait())
                reply += part
                if b"\n" in part:
                    pass_on_tool_calls(reply)
            elif self.requests in ready:
                unsent = unsent[self.send(self.requests, unsent) :]
            elif answers and ANSWERS_FD in ready:
                unsent = memoryview(b"".join(line + b"\n" for line in answers.read()))
            elif self.child.poll() is not None:
                raise Died(self.child.returncode)  # A child of its own has kept the pipe open.
            if self.deadline is not None and not reply.endswith(b"\n"):
                if not told:
                    told = self.send(self.interrupts, b"%d\n" % self.count) > 0
                self.hurry(self.deadline)
        return bytes(reply)

    def hurry(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise Stuck
        # No interrupt reaches Node.js while it waits for a child, as in execSync.
        if time.monotonic() > deadline - PATIENCE_SECONDS * 3 / 4:
            lineage.kill(lineage.current_mark, self.child.pid)

    def send(self, fd: int, data: bytes | memoryview) -> int:
        try:
            return os.write(fd, data)
        except BrokenPipeError:
            raise Died(self.child.wait()) from None


def pass_on_tool_calls(lines: bytearray) -> None:
    """Take the whole lines that are no reply. Each has the fields of a record, with spaces between."""
    while not lines.startswith(b"{") and (end := lines.find(b"\n")) >= 0:
        report.write(report.record(b"O", bytes(lines[:end]).split(b" ", 2)))
        del lines[: end + 1]
