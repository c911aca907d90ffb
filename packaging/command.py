"""The `ckgen` command of a wheel. It stands outside the package, which would import NumPy first."""

import importlib.util
import os
import signal
import sys


def main() -> None:
    package = importlib.util.find_spec("ckgen")
    assert package and package.origin
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(package.origin), "runtime", "ckgen"), sys.argv)
