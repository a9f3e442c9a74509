"""`python -m pausing MODULE ARGS...` runs a module, and holds it where its last reports are half written."""

import os
import runpy
import sys
import time
from pathlib import Path


def pause(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("/junit.xml"):
        mark, results = Path(os.environ["PAUSE_MARK"]), Path(arguments[1]).parent
        if (results / "gates/gpu/kernels/memcheck/evidence.json").exists():
            mark.touch()
            while mark.exists():
                time.sleep(0.02)


if os.environ["PAUSE_AT"] == "reports":
    sys.addaudithook(pause)
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
