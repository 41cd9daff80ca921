"""own_network.py PORT SETUP COMMAND...

Runs the shell text SETUP and then COMMAND in a new network namespace, where PORT on loopback leads to the one outside.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def relay(listener):
    while True:
        inner, _ = listener.accept()
        outer = socket.create_connection(address)
        for ends in [(inner, outer), (outer, inner)]:
            threading.Thread(target=copy, args=ends, daemon=True).start()


address, setup, command = ("127.0.0.1", int(sys.argv[1])), sys.argv[2], sys.argv[3:]
if "INSIDE" in os.environ:
    subprocess.run(["sh", "-ec", "PATH=$PATH:/usr/sbin; ip link set lo up; " + setup], check=True)
    listener = socket.create_server(address)
    socket.send_fds(socket.socket(fileno=os.dup(0)), [b"."], [listener.fileno()])
    os.execv(command[0], command)

ours, theirs = socket.socketpair()
inside = subprocess.Popen(["unshare", "-Urn", "env", "INSIDE=1", sys.executable, *sys.argv], stdin=theirs)
theirs.close()
for listener in socket.recv_fds(ours, 1, 1)[1]:
    threading.Thread(target=relay, args=[socket.socket(fileno=listener)], daemon=True).start()
sys.exit(inside.wait())
