"""Builds images for ET-SoC, and runs them on the emulator."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p

import numpy as np
from ckrt import Refusal, Settings
from generated import WARNINGS, command

COMPILER = "riscv64-unknown-elf-gcc"
FLAGS = "-march=rv64imf -mabi=lp64f -mcmodel=medany -ffreestanding -nostdlib".split()
FLAGS += ["-mno-riscv-attribute", "-Wa,-mno-arch-attr", "-Wl,-Ttext=0x8005801000"]
COUNTS = (
    "launches busy_harts packed_harts instructions packed_instructions loads stores global_accesses longest_hart "
    "stack_bytes"
).split()
Allocate = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_int64)
Launch = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int64)


class Loader(ctypes.Structure):
    _fields_ = [("context", c_void_p), ("allocate", Allocate), ("launch", Launch)]


def build_image(source, output, level="-O2"):
    command(COMPILER, *FLAGS, *level.split(), *WARNINGS, source, "-o", output)
    return output.read_bytes()


class Chip:
    def __init__(self, runtime, backwards=False):
        self.runtime, self.failure, self.blocks = runtime, None, []
        runtime.emulator("ckemu_configure")(byref(Settings(backwards)))

    def __call__(self, name, *arguments):
        words = (c_uint64(each) if isinstance(each, int) else each for each in arguments)
        if self.runtime.emulator(f"ckemu_{name}")(*words):
            raise Refusal(self.runtime.emulator("ckemu_fault", c_char_p)().decode())

    def allocate(self, size):
        address = c_uint64()
        self("allocate", size, byref(address))
        return address.value

    def write(self, address, array):
        self("copy_in", address, array.ctypes.data, array.nbytes)
        return address

    def send(self, array):
        return self.write(self.allocate(array.nbytes), array)

    def read(self, address, like):
        array = np.empty_like(like)
        self("copy_out", array.ctypes.data, address, array.nbytes)
        return array

    def launch(self, image, block, shires=1):
        self("launch_harts", image, len(image), block, len(block), c_uint32(shires))

    def counts(self):
        counts = (c_int64 * len(COUNTS))()
        self.runtime.emulator("ckemu_take_hart_counts")(counts)
        return dict(zip(COUNTS, counts))

    def loader(self, image, shires=0xFFFFFFFF):
        def launch(_, block, size):
            self.blocks.append(ctypes.string_at(block, size))
            try:
                self.launch(image, self.blocks[-1], shires)
            except Refusal as refusal:
                self.failure = refusal
            return self.failure is not None

        return Loader(None, Allocate(lambda _, size: self.allocate(size)), Launch(launch))
