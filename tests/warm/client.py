"""Stands in for `python ARGUMENTS`, which server.py runs with this process's streams and folder.

Usage: client.py ADDRESS DESCRIPTOR ARGUMENTS... The command's process id is written to DESCRIPTOR,
unless that is -1.
"""

import json
import os
import signal
import socket
import sys

address, pid_pipe, *arguments = sys.argv[1:]
request = {"arguments": arguments, "folder": os.getcwd(), "variables": dict(os.environ)}
connection = socket.socket(socket.AF_UNIX)
connection.connect(address)
socket.send_fds(connection, [b"!"], [0, 1, 2])
connection.sendall(json.dumps(request).encode() + b"\n")
replies = connection.makefile("rb")
pid = replies.readline()
if pid_pipe != "-1":
    os.write(int(pid_pipe), pid)
if (status := int(replies.readline())) < 0:
    if status != -signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
sys.exit(status)
