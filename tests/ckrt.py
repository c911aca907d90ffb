"""The runtime's shared library, through ctypes."""

import ctypes
import os
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

JIT, CC = 1, 2
DEVICES = {"cuda": 3, "metal": 4, "et": 5}
Job = ctypes.CFUNCTYPE(None, c_void_p, c_int)
Run = ctypes.CFUNCTYPE(None, c_void_p, Job, c_void_p, c_int)


class Error(ctypes.Structure):
    _fields_ = [("fault", c_int), ("message", ctypes.c_char * 2048)]


class Options(ctypes.Structure):
    _fields_ = [("defines", c_void_p), ("define_count", c_int), ("math", c_int), ("engine", c_int)]
    _fields_ += [("target", c_char_p), ("strategy", c_char_p), ("cache", c_char_p), ("emulate", c_bool)]
    _fields_ += [("library", c_char_p)]


class Threads(ctypes.Structure):
    _fields_ = [("count", c_int), ("run", Run), ("context", c_void_p), ("divides_all", c_bool)]


class Place(ctypes.Structure):
    _fields_ = [("threads", POINTER(Threads)), ("device", c_int), ("stream", c_void_p)]


class Refusal(Exception):
    pass


class Runtime:
    """That beside a ckgen, unless $CKRT_FOLDER has another: Python cannot load one that was built with sanitizers."""

    def __init__(self, program):
        self.folder = Path(os.environ.get("CKRT_FOLDER") or Path(program).resolve().parent)
        self.library = ctypes.CDLL(str(self.folder / "libckrt.so"))

    def __call__(self, name, *arguments):
        function, error = self.library[f"ckrt_{name}"], Error()
        function.restype = c_bool
        if not function(*arguments, byref(error)):
            raise Refusal(error.message.decode())

    def has_jit(self):
        try:
            self("has_jit")
        except Refusal:
            return False
        return True

    def can_emulate(self, target):
        try:
            self("has_device", DEVICES[target], c_bool(True))
        except Refusal:
            return False
        return True

    def emulator(self, name, result=c_int):
        """One of the emulator's functions."""
        find = self.library.ckrt_emulator_function
        find.restype = c_void_p
        return ctypes.CFUNCTYPE(result)(find(name.encode()))


class Module:
    """A spec's file, compiled by the JIT unless another engine is named."""

    emulates = False

    def __init__(self, runtime, path, target, strategy=None, cache=None, library=None, engine=JIT):
        self.runtime, self.module, self.target = runtime, c_void_p(), target
        words = (None if word is None else os.fsencode(word) for word in (target, strategy, cache))
        options = Options(
            None, 0, 0, 0 if self.emulates else engine, *words, self.emulates, library and os.fsencode(library)
        )
        runtime("compile_file", os.fsencode(path), byref(options), byref(self.module))

    def kernel(self, name):
        kernel = c_void_p()
        self.runtime("kernel", self.module, name.encode(), byref(kernel))
        return kernel

    def call(self, name, sizes, addresses, strides, shares=(0,)):
        """Runs the shares of each phase in the order given."""

        def run(_, job, data, __):
            for share in shares:
                job(data, share)

        self.run(name, sizes, addresses, strides, Place(ctypes.pointer(Threads(len(shares), Run(run), None, True))))

    def run(self, name, sizes, addresses, strides, place):
        call = c_void_p()
        numbers = ((c_int64 * len(each))(*each) for each in (sizes, strides))
        self.runtime("prepare", self.kernel(name), *numbers, byref(place), byref(call))
        try:
            self.runtime("run", call, (c_void_p * len(addresses))(*addresses))
        finally:
            self.runtime.library.ckrt_release(call)


class Settings(ctypes.Structure):
    _fields_ = [("backwards", c_bool), ("most_blocks", c_int64)]


class Buffer(ctypes.Structure):
    _fields_ = [("buffer", c_void_p), ("offset", c_int64)]


class DeviceModule(Module):
    """A spec's file, compiled for an emulated device."""

    emulates = True

    def moved(self, memory, offset):
        """An argument for a place within an allocation."""
        if self.target != "metal":
            return c_void_p(memory.value + offset)
        return ctypes.cast(ctypes.pointer(Buffer(Buffer.from_address(memory.value).buffer, offset)), c_void_p)

    def call(self, name, sizes, tensors, strides, disturbed=False):
        """Each tensor is (array, whether it is passed by value, bytes of misalignment), and is copied there and back.

        A disturbed call has the misalignment, and runs its threads backwards.
        """
        kernel, copies, memories, end = self.kernel(name), {}, [], 0
        for array, by_value, skew in tensors:
            if not by_value and array.nbytes and array.ctypes.data not in copies:
                size, start = c_size_t(array.nbytes), int(skew * disturbed)
                # On ET-SoC its tensors also lie together, and so have cache lines in common.
                together = disturbed and self.target == "et"
                if not (together and memories):
                    room = sum(each.nbytes + 64 for each, _, _ in tensors) if together else array.nbytes + start
                    memories.append(c_void_p())
                    self.runtime("allocate", kernel, None, c_size_t(room), byref(memories[-1]))
                if together:
                    start = end + -end % (array.itemsize if skew and array.itemsize > 1 else 8 if skew else 64)
                    end = start + array.nbytes
                address = self.moved(memories[-1], start)
                self.runtime("copy_in", kernel, None, address, c_void_p(array.ctypes.data), size)
                copies[array.ctypes.data] = address, size
        tensors = [(array.copy() if by_value else array, by_value) for array, by_value, _ in tensors]
        addresses = [
            array.ctypes.data if by_value else copies[array.ctypes.data][0] if array.nbytes else None
            for array, by_value in tensors
        ]
        self.runtime.emulator("ckemu_configure")(byref(Settings(disturbed)))
        try:
            self.run(name, sizes, addresses, strides, Place())
            self.runtime("wait", kernel, None)
        finally:
            for own, (address, size) in copies.items():
                self.runtime("copy_out", kernel, None, c_void_p(own), address, size)
            for memory in memories:
                self.runtime.library.ckrt_free(kernel, None, memory)
