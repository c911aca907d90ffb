"""The JIT: calls each kernel through the runtime, on the same guarded buffers as generated C."""

from ckrt import Module, Refusal, Runtime

from .cpu import SIZE_ERRORS, Library
from .program import Fault


class JitLibrary(Library):
    def __init__(self, module, header):
        super().__init__(None, header)
        self.module = module

    def invoke(self, kernel, buffers, sizes, strides, shares, random):
        addresses = [buffer.address for _, buffer in buffers]
        try:
            self.module.call(kernel.name, sizes, addresses, strides, random.sample(range(shares), shares) or [0])
        except Refusal as refusal:
            if "cannot run at" not in str(refusal):
                raise Fault("refused", str(refusal)) from None
            return SIZE_ERRORS[0]
        return 0


class JitTarget:
    def __init__(self, name, program, _options):
        self.name = name
        self.machine = name.removeprefix("jit-")
        self.program = program
        self.runtime = Runtime(program.path)

    def available(self, folder):
        (folder / "empty.ck").write_text("kernel probe(out y: f32) { y = 1 }\n")
        try:
            Module(self.runtime, folder / "empty.ck", self.machine)
        except Refusal:
            return False
        return self.runtime.has_jit()

    def build(self, spec, strategy, folder):
        self.program(spec, "-t", self.machine, *(["--strategy", strategy] if strategy else []), "-o", folder)
        header = (folder / f"{spec.stem}.h").read_text()
        # Each case runs in a child, which compiles its variant or finds it in this cache.
        return JitLibrary(Module(self.runtime, spec, self.machine, strategy, folder / "cache"), header)
