"""Finds the runtime's shared library, and mirrors its structures."""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_uint16, c_void_p
from functools import cache
from pathlib import Path
from typing import Any


class Error(Exception):
    """A fault in a spec or in a call's arguments, in ckgen's words."""

    __module__ = "ckgen"


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


# As in ckgen.h, ckrt.h and dlpack.h, as far as they are read here.
_Error = _structure(fault=c_int, message=ctypes.c_char * 2048)
Source = _structure(
    path=c_char_p, text=c_char_p, length=c_size_t, defines=c_void_p, count=c_int, math=c_int, flags=c_bool * 2
)
Import = _structure(path=c_char_p, text=c_void_p, length=c_size_t, is_shipped=c_bool)
Imports = _structure(
    is_file=c_bool, folders=POINTER(c_char_p), folder_count=c_int, files=POINTER(Import), file_count=c_int
)
_Field = _structure(name=c_char_p, dtype=c_int, rank=c_int, dimensions=c_int64 * 8, elements=c_int64, offset=c_int64)
_Record = _structure(name=c_char_p, fields=POINTER(_Field), count=c_int, bytes=c_int64)
_Parameter = _structure(
    name=c_char_p,
    direction=c_int,
    dtype=c_int,
    rank=c_int,
    strided=c_bool,
    packed=c_bool,
    packing=c_uint8 * 2,
    texts=c_char_p * 8,
    sizes=c_int * 8,
)
_Size = _structure(name=c_char_p, fixed=c_int64, specialized=c_void_p, count=c_int)
_Kernel = _structure(
    name=c_char_p,
    parameters=POINTER(_Parameter),
    count=c_int,
    sizes=POINTER(_Size),
    size_count=c_int,
    working_type=c_int,
    gradient=c_bool,
    first_seed=c_int,
    strict=c_bool,
    calls_library=c_bool,
    obstacles=c_void_p,
    uses_sleef=c_bool,
    records=POINTER(POINTER(_Record)),
)
Shape = _structure(dimensions=c_int64 * 8, elements=c_int64)
_Threads = _structure(count=c_int, run=c_void_p, context=c_void_p, divides_all=c_bool)
_Place = _structure(threads=POINTER(_Threads), device=c_int, stream=c_void_p)
_Tensor = _structure(
    data=c_void_p,
    device=c_int * 2,
    rank=c_int,
    code=c_uint8,
    bits=c_uint8,
    lanes=c_uint16,
    shape=POINTER(c_int64),
    strides=POINTER(c_int64),
    offset=c_int64,
)
open_capsule = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


@cache
def library() -> ctypes.CDLL:
    """$CKGEN_LIBRARY, or the one that belongs to the ckgen on the PATH, or the system's."""
    from . import __version__

    name = "libckrt.0.dylib" if sys.platform == "darwin" else "libckrt.so.0"
    program = shutil.which("ckgen")
    near = [Path(program).resolve().parent / folder / name for folder in (".", "../lib", "../lib64")] if program else []
    try:
        own = ctypes.CDLL(os.environ.get("CKGEN_LIBRARY") or next((str(at) for at in near if at.exists()), name))
    except OSError as cause:
        raise Error(f"install ckgen and put it on the PATH, or set CKGEN_LIBRARY to its {name}: {cause}") from None
    own.ckgen_version.restype = c_char_p
    own.ckgen_kernel.restype = POINTER(_Kernel)
    own.ckgen_imports.restype = Imports
    own.ckgen_packed_bytes.restype = c_int64
    own.ckgen_uses_define.restype = c_bool
    if (version := own.ckgen_version().decode()) != __version__:
        raise Error(f"this package is for ckgen {__version__}, but the library is {version}")
    return own


def call(name: str, *arguments: object) -> None:
    function, error = getattr(library(), name), _Error()
    function.restype = c_bool
    if not function(*arguments, byref(error)):
        raise Error(error.message.decode(errors="replace"))


@cache
def place(threads: int) -> object:
    pool = _Threads()
    call("ckrt_start_threads", threads, byref(pool))
    return byref(_Place(ctypes.pointer(pool)))


def integers(values: Sequence[int]) -> ctypes.Array[c_int64]:
    return (c_int64 * len(values))(*values)


def describe(array: Any) -> Any:
    """NumPy's own export refuses an array that is read-only, as mapped weights are."""
    code = {"i": 0, "u": 1, "f": 2, "b": 6}[array.dtype.kind]
    strides = integers([each // array.itemsize for each in array.strides])
    return _Tensor(array.ctypes.data, (1, 0), array.ndim, code, 8 * array.itemsize, 1, integers(array.shape), strides)
