"""A web server for the tests of ports. A request's path says how it is to behave."""

import hashlib
import http.server
import json
import socket
import threading
import time
import urllib.parse

sent = 0  # by /flood


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __getattr__(self, name: str) -> object:
        if not name.startswith("do_"):
            raise AttributeError(name)
        return getattr(self, "on_" + self.path[1:].partition("?")[0], self.on_echo)

    def argument(self) -> str:
        return urllib.parse.unquote(self.path.partition("?")[2])

    def answer(self, body: bytes) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    def chunk(self) -> bytes:
        data = self.rfile.read(int(self.rfile.readline(), 16))
        self.rfile.readline()
        return data

    def on_echo(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = {"method": self.command, "path": self.requestline.split()[1], "headers": dict(self.headers)}
        self.answer(json.dumps({**seen, "digest": hashlib.sha256(body).hexdigest()}).encode())

    def on_raw(self) -> None:
        """The query is the whole reply."""
        self.wfile.write(self.argument().encode())
        self.close_connection = True

    def on_socket(self) -> None:
        """Echo bytes, and say goodbye once the client has closed its side."""
        self.wfile.write(b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSet-Cookie: a=b\r\n\r\n")
        while data := self.connection.recv(65536):
            self.wfile.write(data)
        self.wfile.write(b"goodbye")
        self.close_connection = True

    def on_duplex(self) -> None:
        """Echo each chunk of the body as it comes."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        data = b"."
        while data:
            data = self.chunk()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def on_flood(self) -> None:
        global sent
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for _ in range(1 << 14):
            sent += self.wfile.write(bytes(1 << 16))

    def on_sent(self) -> None:
        self.answer(b"%d" % sent)

    def on_deaf(self) -> None:
        """Begin a reply, and never read the body."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n.")
        time.sleep(600)

    def log_message(self, format: str, *args: object) -> None:
        pass


def listen(port: int, host: str = "127.0.0.1") -> http.server.ThreadingHTTPServer:
    class Server(http.server.ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        request_queue_size = 512

        def handle_error(self, request: object, client_address: object) -> None:
            pass

    return Server((host, port), Handler)


def serve(port: int, host: str = "127.0.0.1") -> None:
    threading.Thread(target=listen(port, host).serve_forever, daemon=True).start()
