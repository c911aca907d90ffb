"""The CPU targets: builds the generated C, and calls it on buffers that touch guard pages."""

import ctypes
import mmap
import re
import shlex
from random import Random

import numpy as np

from .cases import as_bytes, decode, describe_difference, encode, identical, memory_type
from .program import Fault, require_success, run_tool

SIZE_ERRORS = (-1, -3)
NO_DEVICE = -7
FILL = 0xA5
LIBC = ctypes.CDLL(None)


def guarded(size, random):
    """Bytes that end at a page which cannot be touched, or less often start at one."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), "u1")
    for offset in (0, page + inner):
        if LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0):
            raise OSError("mprotect failed")
    start = page + random.choices([inner - size, 0, max(0, inner - size - 1)], [6, 3, 1])[0]
    memory[page : page + inner] = FILL
    return memory[start : start + size]


class Buffer:
    def __init__(self, tensor, shape, values, random):
        dtype = memory_type(tensor.dtype)
        self.alignment = max(memory_type(each.dtype).itemsize for each in tensor.fields or [tensor])
        self.strides, span = [1] * len(shape), 1
        order = list(range(len(shape)))[::-1]
        if tensor.strided:
            order[1:] = random.sample(order[1:], len(order) - 1)
        for axis in order:
            self.strides[axis] = span + (random.choice([0, 1, 3, 16]) if tensor.strided and axis != order[0] else 0)
            span = self.strides[axis] * max(1, shape[axis])
        length = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, self.strides)) if all(shape) else 0
        self.bytes = guarded(length * dtype.itemsize, random)
        self.address = self.bytes.ctypes.data if length else None
        strides = [stride * dtype.itemsize for stride in self.strides]
        self.view = np.ndarray(shape, dtype, self.bytes, 0, strides) if length else np.empty(shape, dtype)
        if values is not None:
            self.view[...] = encode(values, tensor.dtype)
        if tensor.dtype == "bool" and tensor.role == "in" and shape:
            self.view *= np.uint8(random.choice([1, 2, 128, 255]))
        self.before = self.bytes.copy()
        self.view_before = self.view.copy()

    def strayed(self, written):
        """Whether a byte changed that the kernel had no right to change. Undoes the rightful changes."""
        if written:
            self.view[...] = self.view_before
        return not np.array_equal(self.bytes, self.before)


class Library:
    def __init__(self, path, header):
        self.path = path
        self.header = header

    def in_place_pairs(self, kernel):
        comment = self.header.split(f"\n// {kernel.name}\n")[1].split("\nint ")[0]
        lines = re.findall(r"In place: (\w+) may be ([^.]*)\.", comment)
        return [(output, source) for output, sources in lines for source in re.findall(r"\b(?:r_)?x\d+", sources)]

    def invoke(self, kernel, buffers, sizes, strides, shares, random):
        arguments = [
            np.ctypeslib.as_ctypes_type(buffer.view.dtype)(buffer.view.item())
            if tensor.role == "in" and not tensor.shape
            else ctypes.c_void_p(buffer.address)
            for tensor, buffer in buffers
        ]
        sizes = [ctypes.c_int64(size) for size in sizes]
        arguments += [*sizes, *map(ctypes.c_int64, strides)]
        library, entry = ctypes.CDLL(str(self.path)), f"ck_{kernel.name}"
        return call_shares(library, entry, arguments, sizes, shares, random) if shares else library[entry](*arguments)

    def call(self, kernel, case, random, shares=0, pair=None):
        """Gives the status and {name: array}."""
        parameters, inputs = list(map(as_bytes, kernel.parameters())), case.inputs(kernel)
        buffers = {each.name: Buffer(each, case.shape(each), inputs.get(each.name), random) for each in parameters}
        written = {each.name for each in parameters if each.role != "in"}
        if pair:
            buffers[pair[0]] = buffers[pair[1]]
            written.add(pair[1])
        sizes = [case.sizes[name] for name in kernel.limits]
        strides = [stride for each in parameters if each.strided for stride in buffers[each.name].strides[:-1]]
        status = self.invoke(
            kernel, [(each, buffers[each.name]) for each in parameters], sizes, strides, shares, random
        )
        results = {each.name: decode(buffers[each.name].view, each.dtype) for each in parameters if each.role != "in"}
        for name, buffer in buffers.items():
            if buffer.strayed(name in written and status == 0):
                raise Fault("stray write", f"in {name}, with status {status}")
        return status, results

    def run(self, kernel, case):
        """Gives {name: array}, or None if the sizes are refused, once every form of the call has agreed."""
        random = Random(case.seed)
        status, results = self.call(kernel, case, random)
        if status not in (0, *SIZE_ERRORS):
            raise Fault("error status", f"the entry gave {status}")
        forms = [("shares", {"shares": random.choice([1, 2, 3, 4, 7, 16, 61])})]
        forms += [("in place", {"pair": pair, "shares": random.choice([0, 3])}) for pair in self.in_place_pairs(kernel)]
        for kind, settings in forms:
            other_status, others = self.call(kernel, case, random, **settings)
            if other_status != status:
                raise Fault(f"{kind} status", f"{settings}: {other_status}, not {status}")
            for name, got in others.items():
                if status == 0 and not (matches := identical(got, results[name])).all():
                    raise Fault(kind, f"{settings}: {describe_difference(name, matches, got, results[name])}")
        return None if status else results


def call_shares(library, entry, arguments, sizes, shares, random):
    measure = library[f"{entry}_workspace"]
    measure.restype = ctypes.c_int64
    size, phases = measure(*sizes, shares), library[f"{entry}_phases"](*sizes)
    if size < 0 or phases < 0:
        return min(size, phases)
    workspace = guarded(size, random)
    extra = ctypes.c_void_p(workspace.ctypes.data if size else None), ctypes.c_int64(size)
    for phase in range(phases):
        for share in random.sample(range(shares), shares):
            if status := library[f"{entry}_share"](*arguments, *extra, phase, share, shares):
                return status
    return 0


class CpuTarget:
    def __init__(self, name, program, options):
        self.name = self.machine = name
        self.program = program
        # The user's flags come last, so that they can turn a warning off.
        command, *flags = shlex.split(options.cc)
        self.compiler = [command, f"-O{options.optimize}", "-Wall", "-Wextra", "-Werror", *flags]

    def available(self, folder):
        spec = folder / "probe.ck"
        spec.write_text("kernel probe(out y: f32) { y = 1 }\n")
        library = ctypes.CDLL(str(self.build(spec, None, folder / f"probe_{self.name}").path))
        return library.ck_probe(ctypes.byref(ctypes.c_float())) != NO_DEVICE

    def build(self, spec, strategy, folder):
        self.program(spec, "-t", self.name, *(["--strategy", strategy] if strategy else []), "-o", folder)
        source, library = folder / f"{spec.stem}.c", folder / f"{spec.stem}.so"
        require_success("cc", run_tool(*self.compiler, "-shared", "-fPIC", source, "-o", library, "-lm"))
        return Library(library, source.with_suffix(".h").read_text())
