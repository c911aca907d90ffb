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


def test_forward_mode_is_refused_however_it_is_reached():
    from torch.func import functionalize, jvp

    one, zero = torch.ones(2), torch.tensor(0, dtype=torch.int32)

    class Model(torch.nn.Module):
        def forward(self, x):
            return SPEC["pad"].operator(x, zero, 0)

    exported = torch.export.export(Model(), (one,))
    ways = [
        lambda f: jvp(f, (one,), (one,)),
        lambda f: jvp(lambda x: jvp(lambda s: s * f(x), (one + 1,), (one,))[1], (one,), (one,)),
        lambda f: jvp(functionalize(f), (one,), (one,)),
        lambda f: torch.compile(lambda x, t: jvp(f, (x,), (t,))[1], backend="aot_eager")(one, one + 0),
        lambda f: torch.func.jacfwd(f)(one),
    ]
    for function in (
        lambda x: SPEC["pad"](x, zero, 0),
        Model(),
        exported.module(),
        exported.run_decompositions().module(),
    ):
        for way in ways:
            torch.compiler.reset()
            with pytest.raises(Exception, match="no forward-mode derivative"):
                way(function)
    assert jvp(lambda s: s * Model()(one + 2), (one,), (one,))[1].tolist() == [3, 3]


def test_an_inout_gets_no_gradient_however_it_is_reached():
    class Model(torch.nn.Module):
        def forward(self, x):
            y = x + 1
            SPEC["square"].operator(x, y)
            return y

    exported = torch.export.export(Model(), (torch.ones(()),))
    compiled = torch.compile(Model(), backend="aot_eager")
    for function in (Model(), exported.module(), exported.run_decompositions().module(), compiled):
        assert function(torch.tensor(3.0)) == 12
        with pytest.raises(Exception, match="no gradient"):
            function(torch.ones((), requires_grad=True))
        # PyTorch itself refuses to transform a decomposed model.
        with pytest.raises(Exception, match="no gradient|TransformType"):
            torch.func.grad(function)(torch.ones(()))
        with pytest.raises(Exception, match="no forward-mode derivative|TransformType"):
            torch.func.jvp(function, (torch.ones(()),), (torch.ones(()),))


def test_an_ignored_output_changes_no_gradient():
    text = """kernel f[N](in x, w: f32[N], out y: f32[N], out length: f32) {
      y[i] = w[i] * x[i]  length = sqrt(sum(i: x[i] * x[i] * w[i]))
    }"""
    x, w = torch.zeros(3, requires_grad=True), torch.full((3,), 2.0, requires_grad=True)
    (d_x,) = torch.autograd.grad(ckgen.parse(text)["f"](x, w)[0].sum(), x)
    assert d_x.tolist() == [2, 2, 2]


def test_an_odd_kernel_leaves_its_spec_usable():
    names = [f"x{at}" for at in range(70)]
    spec = ckgen.parse(f"""kernel iota[N](out y: f32[N]) {{ y[i] = i }}
      kernel wide(in {", ".join(names)}: f32, out y: f32) {{ y = {" + ".join(names)} }}""")
    assert spec["iota"](N=3).tolist() == spec["iota"].operator(3).tolist() == [0, 1, 2]
    assert spec["wide"](*range(70)) == sum(range(70))


@pytest.mark.parametrize(("item", "largest", "too_large"), [("f16", 65519, 65520), ("f32", 3.4e38, 1e39)])
def test_a_number_that_would_become_infinite_is_refused(item, largest, too_large):
    kernel = ckgen.parse(f"kernel f[N](in x: f32[N], in by: {item}, out y: f32[N]) {{ y[i] = x[i] * by }}")["f"]
    for x in (np.ones(1, "f4"), torch.ones(1)):
        assert np.isfinite(float(kernel(x, largest)[0])) and kernel(x, -np.inf)[0] == -np.inf
        with pytest.raises(ckgen.Error, match="cannot hold"):
            kernel(x, -too_large)
