"""Keeps a process off the network: the frameworks may ask a cloud's metadata host where they are.

Import it before a framework. As a script, it runs another: `python offline.py train.py`.
"""

import os
import runpy
import socket
import sys

os.environ.setdefault("PJRT_DEVICE", "FERRULE")
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
# TensorFlow's own C++ client.
os.environ["NO_GCE_CHECK"] = "true"


def refuse_network(event, arguments):
    is_use = event in ("socket.connect", "socket.sendto", "socket.sendmsg")
    is_look_up = event.startswith(("socket.getaddrinfo", "socket.gethostby"))
    if is_look_up or (is_use and arguments[0].family != socket.AF_UNIX):
        raise PermissionError(f"{event} is blocked in these tests")


sys.addaudithook(refuse_network)

if __name__ == "__main__":
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
