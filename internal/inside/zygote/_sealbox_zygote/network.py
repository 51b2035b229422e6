"""Sockets for the orchestrator, which is in another network namespace.

A socket stays in the namespace where it was made. Nothing here connects one or reads it.
"""

import _socket
import _struct
import os
import sys

from . import linux

# The first is channel.TrustedFile.
SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem", "/etc/pki/tls/certs/ca-bundle.crt")


def listen(fd: int) -> None:
    """Open the way out, while low ports can still be bound.

    The order's first line has the resolver's address and then the listeners'. The rest is a
    certificate to trust. The reply has their sockets, and names the files that were covered.
    """
    peer = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, fd)
    addresses, _, authority = peer.recv(1 << 16).partition(b"\n")
    sockets: list[_socket.socket] = []
    for address in addresses.split():
        host, _, port = address.partition(b":")
        made = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM if sockets else _socket.SOCK_DGRAM)
        made.bind((host, int(port)))
        if sockets:
            made.listen(512)
        sockets.append(made)
    covered = trust(authority) if authority else []
    rights = _struct.pack(f"{len(sockets)}i", *(made.fileno() for made in sockets))
    peer.sendmsg([os.fsencode("\0".join(["N", *covered]))], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    for made in (*sockets, peer):
        made.close()


def trust(authority: bytes) -> list[str]:
    """Cover each list of trusted certificates with a copy that has one more. Return their paths."""
    places = (*SYSTEM_BUNDLES, *(f"{folder}/certifi/cacert.pem" for folder in sys.path if os.path.isabs(folder)))
    bundles = sorted({os.path.realpath(place) for place in places if os.path.isfile(place)})
    for bundle in bundles:
        with open(bundle, "rb") as usual, open("/dev/shm/trusted", "xb") as copy:
            copy.write(usual.read() + b"\n" + authority)
        linux.check(linux.mount(b"/dev/shm/trusted", os.fsencode(bundle), None, linux.MS_BIND, None))
        os.unlink("/dev/shm/trusted")
    return bundles


def send_socket(family: int, fds: list[int]) -> None:
    """In a memory sandbox's init, send a new TCP socket on each of fds, and close them even if there can be none."""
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
