"""`deskfit`, but killed right after one of its writes to a Pod or a Secret. The first argument says which."""

import os
import signal
import sys

from deskfit.cli.main import main
from deskfit.kube.client import Api

writes_left, call = int(sys.argv[1]), Api._call


def call_and_die(api, method, path, *arguments, **options):
    global writes_left
    try:
        return call(api, method, path, *arguments, **options)
    finally:
        writes_left -= method != "GET" and ("/pods" in path or "/secrets" in path)
        if not writes_left:
            os.kill(os.getpid(), signal.SIGKILL)


Api._call = call_and_die
main(sys.argv[2:])
