"""usage: demo.py BINARY [PORT]: two small web servers on loopback, and millrace before them."""
import http.server
import signal
import socket
import subprocess
import sys
import threading


def start_backend(name: str) -> str:
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"Hello from backend {name}\n".encode())

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"127.0.0.1:{server.server_port}"


def first_free_port(start: int) -> int:
    for port in range(start, start + 100):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    sys.exit(f"no free port from {start} on")


def main() -> int:
    address = f"127.0.0.1:{first_free_port(int(sys.argv[2]) if len(sys.argv) > 2 else 8080)}"
    command = [sys.argv[1], "-l", address, "-b", start_backend("one"), "-b", start_backend("two")]
    print(*command, flush=True)
    # In a session of its own, so that Ctrl-C reaches it once and it drains.
    proxy = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: proxy.terminate())
    watch = f"Watch it: {sys.argv[1]} top, or {sys.argv[1]} ctl status\n"
    for line in proxy.stderr or []:
        print(line, end="", flush=True)
        if "without an admin socket" in line:
            watch = ""  # those commands would reach another instance
        if " ready: " in line:
            print(f"\nTry it:   curl http://{address}/\n{watch}Stop it:  Ctrl-C\n", flush=True)
    return proxy.wait()


if __name__ == "__main__":
    sys.exit(main())
