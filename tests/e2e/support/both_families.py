"""Run in a new network namespace: starts the given server, and prints who answers on its default ports."""

import fcntl
import socket
import struct
import subprocess
import sys
from pathlib import Path

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

with socket.socket() as control:
    fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
# Only this namespace's setting. With it, an IPv6 socket takes IPv4 only if it asks to.
Path("/proc/sys/net/ipv6/bindv6only").write_text("1")

with subprocess.Popen(sys.argv[1:], stderr=subprocess.PIPE, text=True) as server:
    try:
        next(line for line in server.stderr if "listening" in line and "--metrics-listen" in line)
        for address in ("127.0.0.1", "::1"):
            for port in (9443, 8080):
                socket.create_connection((address, port)).close()
                print(address, port)
    finally:
        server.kill()
