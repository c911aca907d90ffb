"""Calls on a CUDA device. Without one they run in the emulator, where an arena of CPU tensors stands for its memory."""

import contextlib
import ctypes
import os
import subprocess
import sys
import types
from pathlib import Path

import ckgen
import numpy as np
import pytest
import torch
from ckgen import _native
from ckgen._torch import tensors
from torch.testing import assert_close

HAS_GPU = torch.cuda.is_available()
SPEC = ckgen.parse("""type real = f32
kernel norm[N, D](in x: real[N, D] strided, in w: real[D], in eps: f32, out y: real[N, D]) {
  let scale[n] = rsqrt(sum(d: x[n, d] * x[n, d]) / D + eps)
  y[n, d] = x[n, d] * scale[n] * w[d]
}
kernel loss[N, V](in x: real[N, V], in target: i32[N], in by: real, out loss: real) {
  let total[n] = sum(v: exp(x[n, v]))
  loss = by * sum(n: log(total[n]) - (x[n, target[n]] ?? 0))
}
kernel smooth[T, D](in x: real[T, D], out y: real[T, D]) {
  carry s[d < D] = 0
  scan t < T { s[d] = tanh(s[d] + x[t, d])  y[t, d] = s[d] }
}
kernel bump[N](in by: real, inout x: real[N]) { x[i] = x[i] + by }
""")
STREAM, ARENA_BYTES = 0x5EA, 1 << 20

open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Arena:
    """One allocation of the emulator's. It is copied in before each call, and out after it."""

    def __init__(self):
        self.driver = ctypes.CDLL(str(Path(_native.extension().__spec__.origin).with_name("ckgen-emulator.so")))
        context, self.address, self.used = ctypes.c_void_p(), ctypes.c_uint64(), 0
        self.bytes = np.zeros(ARENA_BYTES, np.uint8)
        assert not self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        assert not self.driver.cuCtxPushCurrent_v2(context)
        assert not self.driver.cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(ARENA_BYTES))

    def empty(self, shape, dtype):
        length = int(np.prod(shape)) * dtype.itemsize
        start, self.used = self.used, self.used + length // 256 * 256 + 256
        storage = torch.from_numpy(self.bytes[start : start + length + 8]).untyped_storage()
        return torch.empty(0, dtype=dtype).set_(storage, 0, tuple(shape))

    def holds(self, value):
        return isinstance(value, torch.Tensor) and 0 <= value.data_ptr() - self.bytes.ctypes.data < ARENA_BYTES

    def move(self, tensor):
        return self.empty(tensor.shape, tensor.dtype).copy_(tensor.detach()).requires_grad_(tensor.requires_grad)

    def export(self, tensor):
        capsule = torch._C._to_dlpack(tensor)
        if self.holds(tensor):
            words = ctypes.cast(open_capsule(capsule, b"dltensor"), ctypes.POINTER(ctypes.c_uint64))
            words[0], words[1] = words[0] - self.bytes.ctypes.data + self.address.value, 2  # the data, and CUDA's type
        return capsule

    @contextlib.contextmanager
    def running(self):
        """Every call is tested as one that is captured would be."""
        host, length = ctypes.c_void_p(self.bytes.ctypes.data), ctypes.c_size_t(ARENA_BYTES)
        assert not self.driver.cuMemcpyHtoD_v2(self.address, host, length)
        self.driver.ckemu_capture(ctypes.c_void_p(STREAM))
        try:
            yield
        finally:
            self.driver.ckemu_capture(None)
        assert not self.driver.cuMemcpyDtoH_v2(host, self.address, length)


@pytest.fixture(scope="module")
def arena():
    os.environ["CKGEN_EMULATE"] = "1"
    return Arena()


@pytest.fixture
def move(request, monkeypatch):
    """Puts a tensor on the device."""
    if HAS_GPU:
        return lambda tensor: tensor.detach().cuda().requires_grad_(tensor.requires_grad)
    arena = request.getfixturevalue("arena")

    class Emulated(tensors._DeviceTensors):
        spreads_shapes = False
        holds = staticmethod(arena.holds)

        def find_maker(self, dtype):
            return lambda shape: arena.empty(shape, getattr(torch, dtype))

        def launch(self, kernel, values, out):
            # What PyTorch itself computes, such as a seed, is not in the arena.
            moved = [
                arena.move(each) if getattr(each, "ndim", 0) and not arena.holds(each) else each for each in values
            ]
            for at, (parameter, value) in enumerate(zip(kernel._inputs, moved)):
                if parameter.sizes and (value.dtype != getattr(torch, parameter.dtype) or not value.is_contiguous()):
                    moved[at] = self.adapt(kernel, kernel.parameters.index(parameter), value)
            return super().launch(kernel, tuple(moved), out)

    host = Emulated(torch.device("cpu"))
    host.fields = (torch.Tensor, arena.export, *host.fields[2:])
    monkeypatch.setattr(tensors, "_CPU", host)
    monkeypatch.setattr(torch.cuda, "device", lambda device: arena.running())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=STREAM))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return arena.move


def sample(*shapes, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def norm(x, w):
    return x * w * torch.rsqrt(x.square().mean(-1, keepdim=True) + 0.5)


def smooth(x):
    states = [torch.zeros_like(x[0])]
    for row in x:
        states.append(torch.tanh(states[-1] + row))
    return torch.stack(states[1:])


def agree(move, own, plain, inputs):
    moved = [move(each) for each in inputs]
    got, wanted = own(*moved), plain(*inputs)
    seed = torch.rand_like(wanted)
    slopes = torch.autograd.grad(got, moved, move(seed))
    assert_close([got, *slopes], [wanted, *torch.autograd.grad(wanted, inputs, seed)], check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_layer_and_its_gradient(move, dtype):
    agree(move, lambda x, w: SPEC["norm"](x, w, 0.5), norm, sample((2, 3, 40), 40, dtype=dtype))


def test_a_scan_has_its_workspace_from_pytorch(move):
    agree(move, SPEC["smooth"], smooth, sample((70, 3)))


def test_scalars_stay_on_the_device(move):
    target = torch.tensor([1, 0, 4])

    def plain(x, by):
        return by * torch.nn.functional.cross_entropy(x, target, reduction="sum")

    agree(move, lambda x, by: SPEC["loss"](x, move(target), by), plain, sample((3, 5), ()))
    x = move(torch.ones(3))
    SPEC["bump"](move(torch.tensor(2.0, dtype=torch.float64)), x)
    assert x.tolist() == [3, 3, 3]


def test_tracing_needs_no_device():
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(2, 3, 4, device="cuda")
        assert SPEC["norm"](x, x.new_empty(4), 0.5).device == x.device
        with pytest.raises(ckgen.Error, match="on cpu and cuda"):
            SPEC["norm"](x, torch.empty(4), 0.5)


def test_another_library_s_arrays(arena):
    class Array:
        __cuda_array_interface__ = {"stream": STREAM}

        def __init__(self, tensor):
            self.tensor, self.dtype, self.shape = tensor, tensor.dtype, tensor.shape

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            assert stream == STREAM
            return arena.export(self.tensor)

        def __array_namespace__(self):
            return types.SimpleNamespace(empty=lambda *a, **k: Array(arena.empty(*a, **k)), **DTYPES)

    if HAS_GPU:
        pytest.skip("a process runs either on the device or in the emulator")
    x, w = (each.detach() for each in sample((2, 3, 8), 8, dtype=torch.float64))
    given = Array(arena.move(x)), Array(arena.move(w))
    with arena.running():
        y = SPEC["norm"](*given, 0.5)
    assert_close(y.tensor, norm(x, w))
    with pytest.raises(ckgen.Error, match="'w' must be a Array on the device"):
        SPEC["norm"](given[0], w.numpy(), 0.5)


DTYPES = {"float64": torch.float64, "uint8": torch.uint8}


def test_the_nvrtc_that_pip_installs_is_found(tmp_path):
    (folder := tmp_path / "nvidia/cuda_nvrtc/lib").mkdir(parents=True)
    (tmp_path / "nvidia/__init__.py").touch()
    marker = '#include <stdio.h>\n__attribute__((constructor)) static void say(void) { puts("loaded"); }'
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libnvrtc.so.12"], input=marker.encode(), check=True
    )
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import ckgen._cuda; ckgen._cuda._load_nvrtc()"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"loaded\n"


if HAS_GPU:

    def test_a_training_step_is_captured_on_the_current_stream(move):
        (x,), target = map(move, sample((64, 50))), torch.zeros(64, dtype=torch.int64, device="cuda")

        def step():
            return torch.autograd.grad(SPEC["loss"](SPEC["smooth"](x), target, 1.0), x)[0]

        with torch.cuda.stream(side := torch.cuda.Stream()):
            side.wait_stream(torch.cuda.default_stream())
            step()
        side.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            slope = step()
        x.detach().normal_()
        graph.replay()
        loss = torch.nn.functional.cross_entropy(smooth(x), target, reduction="sum")
        assert_close(slope, torch.autograd.grad(loss, x)[0], atol=1e-4, rtol=1e-4)
