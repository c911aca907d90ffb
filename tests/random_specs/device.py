"""The targets for devices, on their emulators."""

import os
import re

from ckrt import DeviceModule, Refusal, Runtime

from .cpu import SIZE_ERRORS, Library
from .program import Fault


class DeviceLibrary(Library):
    def __init__(self, module, header):
        super().__init__(None, header)
        self.module = module

    def invoke(self, kernel, buffers, sizes, strides, shares, random):
        tensors = [
            (buffer.bytes, tensor.role == "in" and not tensor.shape, random.choice([0, 1, 2]) * buffer.alignment)
            for tensor, buffer in buffers
        ]
        # Only ET-SoC reads these: one hart, or those of some shires.
        os.environ["CKGEN_EMULATED_HARTS"] = str(random.choice([1, 3, 2048, 2048]))
        os.environ["CKGEN_EMULATED_SHIRES"] = (
            f"{random.choice([random.getrandbits(32), 0]) | 1 << random.randrange(32):x}"
        )
        try:
            self.module.call(kernel.name, sizes, tensors, strides, disturbed=shares > 0)
        except Refusal as refusal:
            if "cannot run at" not in str(refusal):
                raise Fault("fault " + re.sub(r"\d+|\(.*", "", str(refusal))[:80], str(refusal)) from None
            return SIZE_ERRORS[0]
        return 0


class DeviceTarget:
    def __init__(self, name, program, _options):
        self.name = self.machine = name
        self.program = program
        self.runtime = Runtime(program.path)

    def available(self, _folder):
        return self.runtime.can_emulate(self.name)

    def build(self, spec, strategy, folder):
        self.program(spec, "-t", self.name, *(["--strategy", strategy] if strategy else []), "-o", folder)
        header = (folder / f"{spec.stem}.h").read_text()
        return DeviceLibrary(DeviceModule(self.runtime, spec, self.name, strategy, folder / "cache"), header)
