"""A page with a script, and a cookie for every preview."""

import http.server
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Set-Cookie", "planted=1; Domain=previews.localhost")
        self.end_headers()
        self.wfile.write(b"<h1>not run</h1><script>document.querySelector('h1').textContent = 'run'</script>")


threading.Thread(target=http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever).start()
