"""Starts `stockade e2b`, alone or in front of a fleet."""

import contextlib
import os
import shlex
import shutil
import socketserver
import struct
import subprocess
import threading
import time
from pathlib import Path

HERE = Path(__file__).parent
DOMAIN = "e2b.test"
# A server for port 8000. It answers with the request, and after an upgrade echoes a line.
ECHO_SERVER = """
import http.server
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 OK\\r\\nupgrade: echo\\r\\n\\r\\n")
            return self.wfile.write(self.rfile.readline().upper())
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.requestline}\\n{self.headers}".encode() + body)
    do_POST = do_GET
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Echo)
print("listening", flush=True)
server.serve_forever()
"""


def until(condition):
    """Waits for something that must come. The deadline only keeps a failure from hanging."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def variables(exports):
    return dict(shlex.split(line)[1].split("=", 1) for line in exports)


class Names(socketserver.BaseRequestHandler):
    """DNS in which every name leads to loopback, as a wildcard record would."""

    def handle(self):
        query, server = self.request
        question = query[12 : query.index(0, 12) + 5]
        wants_ipv4 = question.endswith(b"\0\1\0\1")
        header = query[:2] + struct.pack(">5H", 0x8180, 1, wants_ipv4, 0, 0)
        answer = struct.pack(">3HIH4B", 0xC00C, 1, 1, 60, 4, 127, 0, 0, 1)
        server.sendto(header + question + answer * wants_ipv4, self.client_address)


def serve_echo(box):
    box.files.write("echo.py", ECHO_SERVER)
    server = box.commands.run("python3 echo.py", background=True, timeout=0)
    next(iter(server))
    server.disconnect()


class Instance:
    """One `stockade e2b`. `options` leads an SDK's call to it."""

    def __init__(self, process):
        self.process = process
        self.exports = [process.stdout.readline() for _ in range(3)]
        self.url = variables(self.exports)["E2B_API_URL"]
        self.domain = f"{DOMAIN}:{self.url.rsplit(':', 1)[1]}"
        self.key = variables(self.exports)["E2B_API_KEY"]

    @property
    def options(self):
        return {"api_url": self.url, "sandbox_url": self.url, "api_key": self.key}

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0


class Rig(contextlib.ExitStack):
    def __init__(self, folder, is_fleet):
        super().__init__()
        self.folder, self.is_fleet = folder, is_fleet
        self.env = {name: os.environ[name] for name in ("PATH", "HOME")}
        self.env["STOCKADE_TEST_PROBES"] = "secret-read/grant-of-credentials"
        self.env["STOCKADE_IMAGE_STORE"] = str(folder / "images")
        self.policies = folder / "policies"
        shutil.copytree(HERE.parents[1] / "policies/builtin", self.policies)
        shutil.copytree(HERE / "policy", self.policies, dirs_exist_ok=True)

    def serve_names(self):
        server = self.enter_context(socketserver.UDPServer(("127.0.0.1", 53), Names))
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        self.callback(server.shutdown)

    def start_fleet(self):
        data = self.folder / "fleet"
        self.spawn("up", "--listen", "127.0.0.1:0", "--data", data, "--policies", self.policies)
        until((data / "env").exists)
        self.env |= variables((data / "env").read_text().splitlines())
        self.token = self.stockade("token", "create", "ann")

    def spawn(self, *arguments, without=None):
        env = {name: value for name, value in self.env.items() if name != without}
        process = subprocess.Popen(
            ["stockade", *arguments], env=env, stdout=subprocess.PIPE, text=True
        )
        self.enter_context(process)
        self.callback(process.terminate)
        return process

    def stockade(self, *arguments):
        return subprocess.check_output(["stockade", *arguments], env=self.env, text=True).strip()

    def instance(self, *flags, data="records"):
        """In front of a fleet it gets no token, and the key is the one that its lines make."""
        flags = [*flags, "--listen", "127.0.0.1:0", "--data", self.folder / data]
        flags += [] if self.is_fleet else ["--policies", self.policies]
        instance = Instance(self.spawn("e2b", *flags, without="STOCKADE_TOKEN"))
        if self.is_fleet:
            script = "".join(instance.exports) + 'printf %s "$E2B_API_KEY"'
            env = {"STOCKADE_TOKEN": self.token}
            instance.key = subprocess.check_output(["sh", "-c", script], env=env, text=True)
        return instance

    def make_certificate(self):
        """A wildcard certificate, from a CA of its own. Returns that CA's file."""
        new = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        script = f"""
            {new} -subj /CN=ca -keyout ca.key -out ca.pem
            {new} -subj /CN=leaf -keyout tls.key -out tls.pem -CA ca.pem -CAkey ca.key \\
                -addext 'subjectAltName=DNS:*.{DOMAIN}' -addext basicConstraints=CA:FALSE
        """
        subprocess.run(["sh", "-ec", script], cwd=self.folder, check=True, capture_output=True)
        return self.folder / "ca.pem"
