"""In a memory sandbox's init: sockets for the orchestrator, which is in another network namespace.

A socket stays in the namespace where it was made. Init neither connects it nor reads it.
"""

import _socket
import _struct


def send_socket(family: int, fds: list[int]) -> None:
    """Send a new TCP socket on each of fds, and close them. If there can be none, they just close."""
    for fd in fds:
        reply = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, fd)
        try:
            made = _socket.socket(family, _socket.SOCK_STREAM)
            try:
                rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _struct.pack("i", made.fileno()))
                reply.sendmsg([b"N"], [rights], _socket.MSG_NOSIGNAL)
            finally:
                made.close()
        except OSError:
            pass  # The kernel lacks this family, or the orchestrator has given up.
        reply.close()
