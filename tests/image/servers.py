"""A name server, and Git over HTTPS, both on loopback. Run in a folder with cert.pem, key.pem and repositories."""

import http.server
import os
import socket
import ssl
import struct
import subprocess
import threading

HOST = "127.0.0.1"
NAME = b"\x03git\x06trueup\x04test\x00"


def dns_answer(query: bytes) -> bytes:
    question = query[12 : query.index(b"\0", 12) + 5]
    is_known = question.startswith(NAME)
    has_address = question == NAME + struct.pack(">HH", 1, 1)
    header = query[:2] + struct.pack(">5H", 0x8180 if is_known else 0x8183, 1, has_address, 0, 0)
    record = struct.pack(">HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(HOST)
    return header + question + (record if has_address else b"")


def serve_names(server: socket.socket) -> None:
    while True:
        query, client = server.recvfrom(512)
        server.sendto(dns_answer(query), client)


class Git(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        output = subprocess.run(["git", "http-backend"], env=variables, input=request, stdout=subprocess.PIPE).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.send_response(int(headers.pop("Status", "200")[:3]))
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


names = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
names.bind((HOST, 53))
threading.Thread(target=serve_names, args=[names], daemon=True).start()

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("cert.pem", "key.pem")
git = http.server.ThreadingHTTPServer((HOST, 443), Git)
git.socket = tls.wrap_socket(git.socket, server_side=True)
git.serve_forever()
