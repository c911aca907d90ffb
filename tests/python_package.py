"""The Python package. tests/test_hosts.py runs these in the environment that has PyTorch."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import ckgen
import numpy as np
import pytest
import torch

TEXT = """type real = f32
kernel scale[N, D](in x: real[N, D] strided, in self: real[D], in by: real, out y: real[N, D]) {
  y[n, d] = tanh(x[n, d] * self[d]) * by
}
kernel smooth[T, D](out y: real[T, D], in x, rate: real[T, D], out last: real[D], out best: i32[D]) {
  carry s[d < D] = 0
  scan t < T { s[d] = s[d] * sigmoid(rate[t, d]) + x[t, d]  y[t, d] = s[d] }
  best[d] = argmax(t: x[t, d])
  last[d] = s[d]
}
kernel pad[N, EXTRA](in x: real[N], in shift: i32, out y: real[N + EXTRA]) { y[i] = x[i - shift] ?? 0 }
kernel square(in x: real, inout y: real) { y = y * x }
kernel count[N, BINS](in values: i64[N], inout bins: i32[BINS]) { bins[values[i]] += 1 }
"""
SPEC, WIDE = ckgen.parse(TEXT), ckgen.parse(TEXT, real="f64")


def sample(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


CALLS = {
    "scale": lambda: sample((3, 5), (5,), ()),
    "smooth": lambda: sample((11, 3), (11, 3)),
    "pad": lambda: [*sample((4,)), torch.tensor(1, dtype=torch.int32), 2],
}


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck_and_opcheck(name):
    assert torch.autograd.gradcheck(WIDE[name], CALLS[name]())
    torch.library.opcheck(WIDE[name].operator, tuple(CALLS[name]()))


def test_an_inout_is_updated_in_place():
    for values, bins in [(np.array([2, 0, 2]), np.ones(3, np.int32)), (torch.tensor([2, 0, 2]), torch.ones(3).int())]:
        assert SPEC["count"](values, bins) is None and bins.tolist() == [2, 1, 3]
    torch.library.opcheck(SPEC["count"].operator, (values, bins))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types(dtype):
    x, w = torch.randn(3, 40).to(dtype), torch.randn(40).to(dtype).requires_grad_()
    y = ckgen.parse(TEXT, real="f16" if dtype == torch.float16 else "bf16")["scale"](x, w, 2)
    torch.testing.assert_close(y, (2 * torch.tanh(x.float() * w.float())).to(dtype))
    assert torch.autograd.grad(y.sum(), w)[0].dtype == dtype


def test_nothing_is_copied():
    x, w = torch.randn(8, 100)[:, 10:30], torch.randn(20)
    with torch.profiler.profile() as profile:
        y = SPEC["scale"](x, w, torch.ones(()))
    assert not {"aten::copy_", "aten::clone"} & {event.name for event in profile.events()}
    torch.testing.assert_close(y, torch.tanh(x * w))


def test_compiled_whole_with_changing_sizes():
    kernel = ckgen.parse(TEXT + "# never called yet", real="f64")["scale"]
    compiled = torch.compile(lambda x, w: kernel(x, w, 3.0).sum(), fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (3, 7):
        x, w = sample((rows, 5), (5,))
        got, wanted = (torch.autograd.grad(each, (x, w)) for each in (compiled(x, w), 3 * torch.tanh(x * w).sum()))
        torch.testing.assert_close(got, wanted)


def test_arrays_of_any_layout():
    x, w = np.arange(24, dtype="f4").reshape(4, 6) / 9, np.linspace(-1, 1, 6, dtype="f4")
    x.flags.writeable = False
    unaligned = np.frombuffer(b" " + x.tobytes(), "f4", offset=1).reshape(4, 6)
    for each in (x, x[::2], x[::-1], x[:, ::-1], np.asfortranarray(x), x.astype(">f4"), x[:0], unaligned):
        np.testing.assert_allclose(SPEC["scale"](each, by=np.int64(2), self=w), 2 * np.tanh(each * w), rtol=1e-5)
    assert SPEC["pad"](w[:1], 1, EXTRA=2).tolist() == [0, -1, 0]
    assert SPEC["pad"].gradient("x")(w[:1], 1, w[:3], EXTRA=2).tolist() == [w[1]]


def test_first_calls_from_many_threads():
    def train(number):
        x = torch.ones(3, requires_grad=True)
        ckgen.parse(TEXT + f"# {number // 4}")["pad"](x, 1, 0).sum().backward()
        return x.grad.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train, range(24))) == [[1, 1, 0]] * 24


def test_autocast_and_meta():
    x = torch.randn(2, 3)
    with torch.autocast("cpu"):
        torch.testing.assert_close(SPEC["pad"]((x @ x.T)[0], 0, 0), (x @ x.T)[0].float())
    assert SPEC["scale"](x.to("meta"), x[0].to("meta"), 2).is_meta
    with pytest.raises(ckgen.Error, match="on cpu and meta"):
        SPEC["scale"](x, x[0].to("meta"), 2)


def test_kernels_survive_copying():
    assert copy.deepcopy(SPEC["pad"]) is pickle.loads(pickle.dumps(SPEC["pad"])) is SPEC["pad"]


ROW = np.ones(2, "f4")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ckgen.parse("kernel f(out y: f32) { y = z }"), "<text>:1:28: error"),
        (lambda: ckgen.parse(TEXT, rael="f64"), "no type or size 'rael'"),
        (lambda: SPEC["absent"], "it has scale, smooth"),
        (lambda: SPEC["pad"](ROW, 1), "takes x, shift, EXTRA"),
        (lambda: SPEC["pad"](ROW, 1.5, 1), "cannot hold 1.5"),
        (lambda: SPEC["pad"](ROW, 2**40, 1), "cannot hold"),
        (lambda: SPEC["pad"](ROW, 1, -1), "negative"),
        (lambda: SPEC["pad"](ROW.astype("f8"), 1, 1), "must hold float32, not float64"),
        (lambda: SPEC["scale"](ROW, ROW, 1), "'x' must have rank 2, not 1"),
        (lambda: SPEC["scale"](torch.ones(2, 3), torch.ones(2), 1), "it must be D = 3"),
        (lambda: SPEC["scale"](torch.ones(2, 2), ROW, 1), "must be a tensor"),
        (lambda: SPEC["square"](torch.ones(()), 2.0), "'y' must be a tensor"),
        (lambda: WIDE["square"](2.0, sample(())[0] * 1), "no gradient"),
        (lambda: torch.func.jvp(lambda x: SPEC["pad"](x, 0, 0), (torch.ones(2),), (torch.ones(2),)), "forward-mode"),
        (lambda: SPEC["count"](np.array([0]), [0]), "writable"),
        (lambda: SPEC["count"](np.array([0]), np.ones(4, "i4")[::2]), "contiguous"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ckgen.Error, TypeError), match=message):
        call()
