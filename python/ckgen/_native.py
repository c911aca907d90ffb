"""Finds and loads the plug-in that holds the compiler, the runtime and the path of a call."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import shutil
import signal
import sys
import sysconfig
import threading
from functools import cache
from pathlib import Path
from typing import Any

_PLUGIN = "ckgen-python.so"
_PATIENCE = 1.0  # in seconds


class Error(Exception):
    """A fault in a spec or in a call's arguments, in ckgen's words."""

    __module__ = "ckgen"


class ExportError(Error):
    """An array has no memory that DLPack can describe."""


def _list_folders() -> list[Path]:
    """Beside $CKGEN_LIBRARY; or else the wheel's own, or those of the ckgen on the PATH and of the system."""
    if library := os.environ.get("CKGEN_LIBRARY"):
        return [Path(library).resolve().parent]
    program = shutil.which("ckgen")
    programs = [Path(program).resolve().parent] if program else []
    near = [".", "../lib", "../lib64", f"../lib/{sysconfig.get_config_var('MULTIARCH')}"]
    installed = [folder / each for folder in [*programs, Path("/usr/local/bin"), Path("/usr/bin")] for each in near]
    return [Path(__file__).parent / "runtime", *installed]


@cache
def extension() -> Any:
    from . import __version__

    path = next((folder / _PLUGIN for folder in _list_folders() if (folder / _PLUGIN).exists()), None)
    if not path:
        where = "beside CKGEN_LIBRARY" if os.environ.get("CKGEN_LIBRARY") else "with a ckgen on the PATH"
        raise Error(
            f"there is no {_PLUGIN} {where}; let pip install ckgen's whole repository, "
            "or build ckgen where Python's headers are (Debian: python3-dev) and put it on the PATH"
        )
    name, origin = "ckgen._extension", str(path.resolve())
    loader = importlib.machinery.ExtensionFileLoader(name, origin)
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=origin))
    if module.version != __version__:
        raise Error(f"this package is for ckgen {__version__}, but {path} is of {module.version}")
    module.connect(Error, ExportError, _begin_compiling, _may_interrupt)
    return module


def _begin_compiling(kernel: Any) -> threading.Timer:
    """The extension cancels it when it has the code."""
    message = f"ckgen: compiling kernel '{kernel.name}'; the cache will have it next time"
    timer = threading.Timer(_PATIENCE, print, [message], {"file": sys.stderr, "flush": True})
    timer.daemon = True
    if sys.stderr and not sys.stderr.closed and sys.stderr.isatty():
        timer.start()
    return timer


def _may_interrupt(is_repeatable: int) -> bool:
    """A program's own handler may want it to go on, and then the call must be able to start again."""
    handler = signal.getsignal(signal.SIGINT)
    ends_call = handler is signal.default_int_handler or (callable(handler) and bool(is_repeatable))
    return ends_call and threading.current_thread() is threading.main_thread()
