"""Fetches https://HOST/ with a large TLS hello that is sent in small pieces."""

import socket
import ssl
import sys
import time

host = sys.argv[1]
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
context.set_alpn_protocols(["http/1.1"] + [f"{index:0200}" for index in range(90)])
incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
tls = context.wrap_bio(incoming, outgoing, server_hostname=host)
connection = socket.create_connection((host, 443))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def drive(step):
    for _ in range(100):
        try:
            return step()
        except ssl.SSLWantReadError:
            data = outgoing.read()
            for piece in [data[:1]] + [data[start : start + 1000] for start in range(1, len(data), 1000)]:
                connection.sendall(piece)
                time.sleep(0.002)
            incoming.write(connection.recv(65536) or sys.exit("closed"))
    sys.exit("no progress")


drive(tls.do_handshake)
tls.write(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
print(drive(tls.read).split(b"\r\n")[0].decode())
