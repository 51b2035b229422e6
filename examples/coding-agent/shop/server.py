import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from cart import total


class Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(f"<h1>Total: {total([10, 20], percent_off=10):.2f}</h1>".encode())


HTTPServer(("127.0.0.1", int(sys.argv[1])), Page).serve_forever()
