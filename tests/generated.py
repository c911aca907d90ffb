"""Builds generated code and calls it as a user would, knowing only what its header says."""

import ctypes
import fcntl
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ckrt import DeviceModule, Module
from conftest import IS_LOWERED, PROGRAM, ROOT

BAD_SIZE, BAD_STRIDE, REQUIRE, NULL, NO_MEMORY, OVERLAP, DEVICE = range(-1, -8, -1)
SHIPPED = sorted((ROOT / "specs").glob("*.ck"))
WARNINGS = ("-Wall", "-Wextra", "-Werror")
STORAGE = {"f16": "f2", "bf16": "u2", "f32": "f4", "f64": "f8", "i8": "i1", "u8": "u1", "i32": "i4", "i64": "i8"}
STORAGE |= {"i16": "i2", "u16": "u2", "u32": "u4", "bool": "u1"}


def outputs_of(*stems):
    """The files that all targets together write."""
    return sorted(
        stem + ending
        for stem in stems
        for ending in (".h", ".c", "_cuda.cu", ".metal", "_metal.c", "_et.c", "_et_host.c")
    )


def runnable_targets():
    if platform.machine() in ("aarch64", "arm64"):
        return ["c", "neon"]
    information = Path("/proc/cpuinfo")
    flags = set(information.read_text().split()) if information.exists() else set()
    avx2 = {"avx2", "fma", "f16c"}
    needs = {"c": set(), "avx2": avx2, "avx512": avx2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}}
    return [target for target, needed in needs.items() if needed <= flags or IS_LOWERED]


TARGETS = runnable_targets()
LANES = TARGETS[1] if TARGETS[1:] else None  # the narrowest target that has some


def command(*words, **settings):
    """Runs a program that must succeed, and gives what it printed."""
    words = [str(word) for word in words]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=900, check=False, **settings)
    assert done.returncode == 0, f"{words[:8]}: status {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[:4000]}"
    return done.stdout


def isolated(function):
    """Calls `function` in a child, so that a stray access fails one test and not the whole run."""
    child = os.fork()
    if child == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0, "the child failed: see its standard error"


def to_bf16(values):
    bits = np.asarray(values, np.float32).view(np.uint32).astype(np.uint64)
    return ((bits + 0x7FFF + ((bits >> np.uint64(16)) & np.uint64(1))) // 65536).astype(np.uint16)


def from_bf16(bits):
    return (bits.astype(np.uint32) * np.uint32(65536)).view(np.float32)


@dataclass
class Parameter:
    direction: str
    name: str
    type: str
    dimensions: list
    strided: bool

    @property
    def by_value(self):
        return self.direction == "in" and not self.dimensions

    @property
    def written(self):
        return self.direction != "in"

    def shape(self, sizes):
        return tuple(eval(dimension, {}, dict(sizes)) for dimension in self.dimensions)

    def sample(self, sizes, random):
        shape = self.shape(sizes)
        if self.type in ("i32", "i64"):  # These serve as subscripts: mostly in range, but not always.
            values = random.integers(-1, 6, shape)
        elif self.type in ("i8", "u8"):
            values = random.integers(-100 if self.type == "i8" else 0, 100, shape)
        else:  # Small enough that a long recurrence stays finite; a scalar may be an epsilon.
            values = random.uniform(-0.25, 0.25, shape) if shape else 0.5
        return np.array(to_bf16(values) if self.type == "bf16" else values).astype(STORAGE[self.type]).reshape(shape)


@dataclass
class Kernel:
    name: str
    parameters: list
    sizes: list
    in_place: list  # (output, input)

    @property
    def outputs(self):
        return [parameter.name for parameter in self.parameters if parameter.written]

    def sample(self, sizes):
        """Seeded contents for every parameter. Outputs get some too, so that an element left unwritten shows."""
        random = np.random.default_rng(1)
        return {parameter.name: parameter.sample(sizes, random) for parameter in self.parameters}


def as_bytes(header, record, shape):
    size = re.search(rf"struct {record} {{ // (\d+) byte", header)[1]
    return f"u8[{shape}, {size}]" if shape else f"u8[{size}]"


def read_header(text):
    kernels = {}
    for name, comment in re.findall(r"^// (\w+)\n((?://.*\n)+)int ck_\1\(", text, re.MULTILINE):
        comment = re.sub(r"struct (\w+)(?:\[(.*)\])?", lambda found: as_bytes(text, *found.groups()), comment)
        lines = re.findall(r"^//   (in|out|inout) +(\w+): (\w+)(?:\[(.*)\])?( strided)?", comment, re.MULTILINE)
        parameters = [Parameter(*line[:3], line[3].split(", ") if line[3] else [], bool(line[4])) for line in lines]
        sizes = re.findall(r"int64_t (\w+)", re.search(rf"int ck_{name}_phases\(([^)]*)\)", text)[1])
        pairs = [
            (output, source)
            for output, sources in re.findall(r"In place: (\w+) may be (.*)\.", comment)
            for source in re.split(r",? or |, ", sources)
        ]
        kernels[name] = Kernel(name, parameters, sizes, pairs)
    return kernels


class Call:
    """A kernel with its arguments. A tensor is an array, or else an address or None."""

    def __init__(self, library, name, sizes, values, strides=None):
        self.kernel, self.values = library.kernels[name], values
        self.entry = lambda suffix: library.object[f"ck_{name}{suffix}"]
        self.sizes = [ctypes.c_int64(sizes[size]) for size in self.kernel.sizes]
        self.arguments, steps = [], []
        for parameter in self.kernel.parameters:
            value = values[parameter.name]
            if parameter.by_value:
                scalar = np.array(value, STORAGE[parameter.type])
                scalar = scalar.view(np.uint16) if parameter.type == "f16" else scalar
                self.arguments.append(np.ctypeslib.as_ctypes_type(scalar.dtype)(scalar.item()))
                continue
            self.arguments.append(ctypes.c_void_p(value.ctypes.data if isinstance(value, np.ndarray) else value))
            if parameter.name in (strides or {}):
                steps += strides[parameter.name]
            elif parameter.strided:
                steps += [step // value.itemsize for step in value.strides[:-1]]
        self.arguments += self.sizes + [ctypes.c_int64(step) for step in steps]

    def plain(self):
        return self.entry("")(*self.arguments)

    def workspace(self, shares):
        entry = self.entry("_workspace")
        entry.restype = ctypes.c_int64
        return entry(*self.sizes, shares)

    def phases(self):
        return self.entry("_phases")(*self.sizes)

    def share(self, address, size, phase, share, shares):
        memory = (ctypes.c_void_p(address), ctypes.c_int64(size))
        return self.entry("_share")(*self.arguments, *memory, phase, share, shares)

    def in_shares(self, shares, workspace, each=map):
        """`each` is a `map`, which chooses the order of a phase's shares."""
        address = workspace.ctypes.data if workspace.size else None
        for phase in range(self.phases()):
            statuses = each(
                lambda share, at=phase: self.share(address, workspace.size, at, share, shares), range(shares)
            )
            assert set(statuses) == {0}

    def bits(self):
        return {name: self.values[name].tobytes() for name in self.kernel.outputs}


class Library:
    def __init__(self, folder):
        self.spec = folder / "kernels.ck"
        self.kernels = read_header((folder / "kernels.h").read_text())
        self.object = ctypes.CDLL(str(folder / "kernels.so"))

    def call(self, name, sizes, values=None, strides=None):
        return Call(self, name, sizes, self.kernels[name].sample(sizes) if values is None else values, strides)

    def bits(self, name, sizes, values=None):
        """The outputs of a plain call that must succeed."""
        call = self.call(name, sizes, values)
        assert call.plain() == 0, (name, sizes)
        return call.bits()


class JitLibrary:
    """As Library, for a folder's spec through the JIT. The options are those of Module."""

    def __init__(self, runtime, folder, target, **options):
        self.kernels = read_header((folder / "kernels.h").read_text())
        self.module = Module(runtime, folder / "kernels.ck", target, **options)

    def bits(self, name, sizes, values, shares=(0,)):
        kernel = self.kernels[name]
        arrays = [(each, values[each.name]) for each in kernel.parameters]
        strides = [step // array.itemsize for each, array in arrays if each.strided for step in array.strides[:-1]]
        addresses = [array.ctypes.data for _, array in arrays]
        self.module.call(name, [sizes[size] for size in kernel.sizes], addresses, strides, shares)
        return {output: values[output].tobytes() for output in kernel.outputs}


class DeviceLibrary:
    """As Library, for a folder's spec on an emulated device."""

    def __init__(self, runtime, folder, target, strategy=None):
        self.kernels = read_header((folder / "kernels.h").read_text())
        self.module = DeviceModule(runtime, folder / "kernels.ck", target, strategy, folder / "cache")

    def bits(self, name, sizes, values, disturbed=False):
        kernel = self.kernels[name]
        arrays = [(each, values[each.name]) for each in kernel.parameters]
        strides = [step // array.itemsize for each, array in arrays if each.strided for step in array.strides[:-1]]
        tensors = [(array, each.by_value, array.itemsize) for each, array in arrays]
        self.module.call(name, [sizes[size] for size in kernel.sizes], tensors, strides, disturbed)
        return {output: values[output].tobytes() for output in kernel.outputs}


class Builder:
    """Compiling is most of the tests' time, so each product is made once, by whichever worker wants it first."""

    def __init__(self, folder):
        self.folder = folder

    def once(self, key, make):
        folder = self.folder / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "done").exists():
                make(folder)
                (folder / "done").touch()
        return folder

    def source(self, text, *options):
        """A folder with kernels.ck, kernels.h and kernels.c."""

        def make(folder):
            (folder / "kernels.ck").write_text(text)
            command(PROGRAM, "kernels.ck", "-o", ".", *options, cwd=folder)

        return self.once((text, options), make)

    def by_default(self, spec):
        """A folder with only what ckgen writes for a file when it is given no options."""
        return self.once(spec, lambda folder: command(PROGRAM, spec, "-o", folder / "out")) / "out"

    def library(self, text, *options, level="-O1"):
        def compile_in(at):
            libraries = ["-lm", *(["-lsleef"] if "sleef_" in text else [])]
            command("cc", level, *WARNINGS, "-shared", "-fPIC", "kernels.c", "-o", at / "a.so", *libraries, cwd=folder)

        def make(_):
            # Runs that test several builds of ckgen may name one folder, and then compile the same C only once.
            shared = Builder(Path(os.environ.get("CKGEN_TEST_LIBRARIES", self.folder)))
            key = (folder / "kernels.c").read_text(), level, IS_LOWERED
            (folder / "kernels.so").unlink(missing_ok=True)
            shutil.copy(shared.once(key, compile_in) / "a.so", folder / "kernels.so")

        folder = self.source(text, *options)
        self.once((folder, level), make)
        return Library(folder)

    def shipped(self, spec, compiler):
        """A folder with a shipped spec's header, and its object as the documented command builds it."""

        def make(folder):
            command(PROGRAM, spec, "-t", "c,avx2,avx512", "-o", folder)
            command(compiler, "-O2", *WARNINGS, "-c", f"{spec.stem}.c", cwd=folder)

        return self.once((spec, compiler), make)
