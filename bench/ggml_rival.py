"""ggml's CPU operators on one thread, from llama-cpp-python, which pip compiles for the CPU at hand."""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import c_bool, c_int, c_size_t, c_void_p
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from workload import Array

F32, F16, I32 = 0, 1, 26  # ggml's numbers for the types
REPACKING = "_Z35ggml_backend_cpu_repack_buffer_typev"


class ContextSettings(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Tensor(ctypes.Structure):
    """As far as `extra`, which a buffer sets if it has rearranged the elements."""

    _fields_ = (("head", ctypes.c_uint8 * 256), ("name", ctypes.c_char * 64), ("extra", c_void_p))


def find_library() -> Path | None:
    """$CKGEN_GGML may name a libggml-cpu of another build."""
    if named := os.environ.get("CKGEN_GGML"):
        return Path(named)
    package = find_spec("llama_cpp")
    ending = "dylib" if sys.platform == "darwin" else "so"
    return Path(package.origin).parent / f"lib/libggml-cpu.{ending}" if package and package.origin else None


class Ggml:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))
        self.silence = ctypes.CFUNCTYPE(None, c_int, c_void_p, c_void_p)(lambda *_: None)
        self("ggml_log_set", self.silence, None)
        self.backend = self("ggml_backend_cpu_init")
        self("ggml_backend_cpu_set_n_threads", self.backend, 1)
        self.buffers: list[c_void_p] = []

    def __call__(self, symbol: str, *arguments: Any) -> c_void_p:
        types = (ctypes.c_float if isinstance(each, float) else c_void_p for each in arguments)
        function = ctypes.CFUNCTYPE(c_void_p, *types)((symbol, self.library))
        return c_void_p(function(*(each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments)))

    def context(self) -> c_void_p:
        self.library.ggml_init.restype = c_void_p
        return c_void_p(self.library.ggml_init(ContextSettings(1 << 18, None, True)))

    def quantise(self, kind: int, values: Array) -> Array:
        rows, length = values.shape
        blocks = np.empty((rows, self("ggml_row_size", kind, length).value or 0), np.uint8)
        self("ggml_quantize_chunk", kind, values, blocks, 0, rows, length, None)
        return blocks

    def tensor(self, kind: int, elements: Array, length: int = 0, repacks: bool = False) -> c_void_p | None:
        """`length` is that of a row of blocks. None if ggml was to repack it, and cannot for the type on this CPU."""
        context, shape = self.context(), np.array([length or elements.shape[-1], *elements.shape[-2::-1]], np.int64)
        tensor = self("ggml_new_tensor", context, kind, len(shape), shape)
        memory = self(REPACKING if repacks else "ggml_backend_cpu_buffer_type")
        self.buffers.append(self("ggml_backend_alloc_ctx_tensors_from_buft", context, memory))
        if repacks and not ctypes.cast(tensor, ctypes.POINTER(Tensor)).contents.extra:
            return None
        self("ggml_backend_tensor_set", tensor, elements, 0, elements.nbytes)
        return tensor

    def product(self, weights: c_void_p | None, x: Array, y: Array) -> Callable[[], object]:
        context = self.context()
        return self.compute(context, self("ggml_mul_mat", context, weights, self.tensor(F32, x)), y)

    def compute(self, context: c_void_p, result: c_void_p, y: Array) -> Callable[[], object]:
        """Computes the result once into `y`, and gives what computes it again."""
        graph = self("ggml_new_graph", context)
        self("ggml_build_forward_expand", graph, result)
        self.buffers.append(self("ggml_backend_alloc_ctx_tensors", context, self.backend))
        compute = self.library.ggml_backend_graph_compute
        compute(self.backend, graph)
        self("ggml_backend_tensor_get", result, y, 0, y.nbytes)
        return lambda: compute(self.backend, graph)

    def free_buffers(self) -> None:
        while self.buffers:
            self("ggml_backend_buffer_free", self.buffers.pop())
