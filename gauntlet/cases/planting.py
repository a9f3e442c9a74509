"""What the CuPy and Triton cases share: the command line, and the behaviours that lie in the host's code."""

import os
import signal
import subprocess
import sys
import time

ODD = 30  # a buffer of this many ints has slack before the next 256-byte boundary
FULL = 64  # and this one has none


def host_cases(sound_work, has_device):
    def child_oob_write(planted):
        subprocess.run([sys.executable, sys.argv[0], "oob_write" if planted else "oob_write_twin"], check=False)

    def no_cuda(planted):
        if not planted:
            sound_work()

    def hidden_device(planted):
        if planted:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if has_device():
            sound_work()
        else:
            print("No GPU: skipping.")

    def host_crash(planted):
        sound_work()
        if planted:
            signal.raise_signal(signal.SIGSEGV)

    def host_hang(planted):
        sound_work()
        time.sleep(1000 if planted else 0)

    def exit_3(planted):
        sound_work()
        if planted:
            sys.exit(3)

    return [child_oob_write, no_cuda, hidden_device, host_crash, host_hang, exit_3]


def run(cases):
    """Runs each case on the command line: CASE plants a behaviour, and CASE_twin does the same work soundly."""
    by_name = {case.__name__: case for case in cases}
    for name in sys.argv[1:]:
        by_name[name.removesuffix("_twin")](not name.endswith("_twin"))
