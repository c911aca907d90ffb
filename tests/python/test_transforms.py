"""Kernels under torch.compile, torch.export and torch.func, and derivatives beyond the first."""

import copy
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import ckgen
import pytest
import torch
from torch.func import functionalize, grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.testing import assert_close

TEXT = """type real = f32
fn twice(n) = 2 * n
kernel norm[N, D](in x: real[N, D], in w: real[D], in eps: f32, out y: real[N, D]) {
  let scale[n] = rsqrt(sum(d: x[n, d] * x[n, d]) / D + eps)
  y[n, d] = x[n, d] * scale[n] * w[d]
}
kernel smooth[T, D](in x: real[T, D], in rate: real[D], out y: real[T, D]) {
  carry s[d < D] = 0
  scan t < T { s[d] = tanh(s[d] * rate[d] + x[t, d])  y[t, d] = s[d] }
}
kernel pick[N, V](in x: real[N, V], in at: i32[N], in shift: i32, out y: real[N], out best: i32[N]) {
  y[n] = exp(x[n, at[n] + shift] ?? 0)  best[n] = argmax(v: x[n, v])
}
kernel evens[N](in x: real[twice(N)], out y: real[(N + 3) & -4], out z: real[N > 5 ? N >> 1 : min(N, 9)]) {
  y[i] = x[2 * i] ?? 0  z[i] = x[i] ?? 0
}
kernel root[N](in x: real[N], out y: real[int(sqrt(N))]) { y[i] = x[i] ?? 0 }
kernel project[M, N, K](in x: real[M, K], in w: real[N, K] packed, out y: real[M, N]) {
  y[m, n] = sum(k: x[m, k] * w[n, k])
}
kernel bump[N](in by: real, inout x: real[N]) { x[i] = x[i] + by }
kernel squash[N](in x: real[N], in by: real, out y: real[N]) { y[i] = tanh(by * x[i]) }
kernel squash_slope[N](in d_y, y: real[N], in by: real, out d_x: real[N]) { d_x[i] = d_y[i] * by * (1 - y[i] * y[i]) }
kernel unchanged[N](in d_y: real[N], out d_x: real[N]) { d_x[i] = d_y[i] }
"""
SPEC = ckgen.parse(TEXT)


def sample(*shapes, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def norm(x, w, eps=0.5):
    return x * w * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


def own_norm(x, w, eps=0.5):
    return SPEC["norm"](x, w, eps)


def smooth(x, rate):
    states = [torch.zeros_like(rate)]
    for row in x:
        states.append(torch.tanh(states[-1] * rate + row))
    return torch.stack(states[1:])


def agree_with_gradients(got, wanted, inputs):
    assert_close(got, wanted)
    assert_close(*(torch.autograd.grad(each.sin().sum(), inputs) for each in (got, wanted)))


def compile_counting(function):
    graphs = []

    def count(graph, examples):
        compiled = torch._dynamo.lookup_backend("aot_eager")(graph, examples)
        graphs.append(graph)
        return compiled

    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=True, backend=count), graphs


def python(script, *words, **environment):
    return subprocess.check_output([sys.executable, "-c", script, *words], env=os.environ | environment, text=True)


# Compiling and exporting ----------------------------------------------------------------------------------------------


def test_one_graph_serves_every_shape_and_number():
    compiled, graphs = compile_counting(lambda x, w, eps: own_norm(x, w, eps) * 2)
    for step in range(12):
        x, w = sample((2 + step, 30 - step, 40 + step), 40 + step)
        agree_with_gradients(compiled(x, w, step / 8), 2 * norm(x, w, step / 8), (x, w))
    assert len(graphs) == 1


def test_subscripts_and_whole_numbers_under_compile():
    compiled, graphs = compile_counting(lambda x, at, shift: SPEC["pick"](x, at, shift)[0])
    for shift in range(2, 14):
        (x,), at = sample((3, 20)), torch.tensor([0, 4, 2])
        agree_with_gradients(compiled(x, at, shift), x[torch.arange(3), at + shift].exp(), x)
    assert len(graphs) == 1
    with pytest.raises(ckgen.Error, match="cannot hold"):
        compiled(x, at + 2**40, 2)


def test_dimensions_that_are_formulas():
    compiled, graphs = compile_counting(lambda x: SPEC["evens"](x))
    for length in range(12, 40, 2):
        x = torch.arange(float(length))
        assert_close(compiled(x), SPEC["evens"](x))
    assert len(graphs) == 1
    compiled, graphs = compile_counting(lambda x: SPEC["root"](x) + 1)
    assert [len(compiled(torch.ones(length))) for length in (9, 17)] == [3, 4]


def test_out_and_inout_under_compile():
    def update(x, y):
        SPEC["bump"](1.0, x)
        return SPEC["squash"](x, 2.0, out=y)

    x, y = torch.zeros(2, 3), torch.zeros(2, 3)
    assert compile_counting(update)[0](x, y) is y
    assert_close((x, y), (torch.ones(2, 3), torch.full((2, 3), 2.0).tanh()))


def test_an_exported_model_takes_any_shape_and_needs_only_the_meaning(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return own_norm(x, w)

    free = torch.export.Dim.DYNAMIC
    shapes = [{0: free, 1: free, 2: free}, {0: free}]
    for strict in (False, True):
        program = torch.export.export(Model(), tuple(sample((2, 3, 4), 4)), dynamic_shapes=shapes, strict=strict)
        x, w = sample((5, 6, 7), 7)
        agree_with_gradients(program.module()(x, w), norm(x, w), (x, w))
    torch.export.save(program.run_decompositions(), tmp_path / "model.pt2")
    (tmp_path / "other.ck").write_text("# Moved.\n" + TEXT[: TEXT.index("kernel smooth")].replace("\n  ", "\r\n\t"))
    script = """import ckgen, gc, sys, torch
ckgen.load(sys.argv[1] + "/other.ck"); gc.collect()
model = torch.export.load(sys.argv[1] + "/model.pt2").module()
print(model(torch.ones(2, 2, 2).double(), torch.ones(2).double()).sum())"""
    assert python(script, str(tmp_path)).startswith("tensor(6.5320")


def test_a_model_that_was_exported_with_the_first_release_still_loads(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)
    ckgen.load("released.ck")["scale"].gradient("x")
    model = torch.export.load(io.BytesIO(Path("released.pt2").read_bytes())).module()
    total, slopes = model(torch.full((4, 3), 2.0))
    assert total.tolist() == [4, 8, 12, 0, 0] and slopes.tolist() == [[0.5, 1, 1.5]] * 4 and model.calls == 1
    assert torch.autograd.grad(total.sum(), model.w)[0].tolist() == [4, 4, 4]


def test_an_operator_is_named_by_its_meaning():
    def name(text, kernel="f", **defines):
        return str(ckgen.parse(text, **defines)[kernel].operator)

    text = (
        "type real = f32\nconst A = 2\nfn g(x) = A * x\nkernel f[N](in x: real[N], out y: real[N]) { y[i] = g(x[i]) }"
    )
    other = '\nimport "gates.ck"\ntype unused = f32\nkernel x[M](out y: unused[M]) { y[i] = 1 }'
    # Stored models hold these.
    assert (
        name(text)
        == name("# A comment\n" + text.replace(" }", ";}") + other, M=2)
        == "ckgen.f_2549ecbcd50dd24d.default"
    )
    importer = 'import "rmsnorm.ck"\nkernel f = rmsnorm'
    assert name(importer) == "ckgen.f_ff1f91096cdd6401.default"
    assert str(ckgen.shipped("rmsnorm")["rmsnorm"].operator) == "ckgen.rmsnorm_dd8ac7925c1bbea7.default"
    changes = [name(text.replace(*pair)) for pair in [("A = 2", "A = 3"), ("A *", "A +"), ("= f32", "= f16")]]
    changes += [name(text, **defines) for defines in [{"real": "f32"}, {"N": 2}, {"math": "sleef"}, {}]]
    assert len(set(changes)) == len(changes)


def test_the_cache_is_keyed_by_meaning(tmp_path):
    script = "import ckgen, sys; print(ckgen.parse(sys.argv[1])['f'](3))"
    text, counts = "const A = 2\nkernel f(in x: f32, out y: f32) { y = A * x }", []
    for each, result in [
        (text, 6),
        (f"# Again\nkernel g(out y: f32) {{ y = 1 }}\n{text}", 6),
        (text.replace("2\n", "5\n"), 15),
    ]:
        assert float(python(script, each, CKGEN_CACHE=str(tmp_path))) == result
        counts.append(len(list(tmp_path.iterdir())))
    assert counts == [2, 2, 4]


def test_inductor_finds_the_backward_pass_of_a_graph_from_its_cache(tmp_path):
    script = """import ckgen, sys
kernel = ckgen.parse(sys.argv[1])["squash"]
import torch
x = torch.zeros(2, 3, dtype=torch.float64, requires_grad=True)
torch.compile(lambda x, by: kernel(x, by), fullgraph=True)(x, 2.0).backward(torch.ones_like(x))
print(x.grad.sum().item(), torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])"""
    said = [python(script, TEXT, TORCHINDUCTOR_CACHE_DIR=str(tmp_path)).split() for _ in range(2)]
    assert said == [["12.0", "0"], ["12.0", "1"]]


def test_modes_and_tracers_see_the_operator():
    x, w = sample((2, 3), 3)
    with torch.profiler.profile() as profile:
        own_norm(x, w).sum().backward()
    assert sum(event.name.startswith("ckgen::") for event in profile.events()) >= 2
    assert_close(torch.jit.trace(own_norm, (x, w))(x + 1, w), norm(x + 1, w))
    with torch.device("meta"):
        assert own_norm(x, w).is_cpu and own_norm(torch.ones(4, 5, 3), torch.ones(3)).shape == (4, 5, 3)


def test_a_checkpoint_may_be_computed_again_by_another_route():
    x, w = sample((2, 3), 3)
    with torch.profiler.profile():
        y = torch.utils.checkpoint.checkpoint(lambda x: own_norm(SPEC["smooth"](x, w), w), x, use_reentrant=False)
    agree_with_gradients(y, norm(smooth(x, w), w), (x, w))


# torch.func -----------------------------------------------------------------------------------------------------------

PAIRS = pytest.mark.parametrize(("own", "plain"), [(own_norm, norm), (SPEC["smooth"], smooth)], ids=["norm", "scan"])


@PAIRS
@pytest.mark.parametrize("places", [(0, None), (None, 1), (2, 0)])
def test_vmap(own, plain, places):
    x, w = (
        each if at is None else torch.stack([each * k for k in (1, 2, -1)], at)
        for each, at in zip(sample((5, 4), 4), places)
    )
    agree_with_gradients(vmap(own, places)(x, w), vmap(plain, places)(x, w), (x, w))


@PAIRS
def test_gradients_for_each_sample(own, plain):
    x, w = sample((2, 3, 5, 4), 4)

    def slopes(layer):
        return vmap(vmap(grad(lambda w, x: layer(x, w).sin().sum(), (0, 1)), (None, 0)), (None, 0))(w, x)

    assert_close(slopes(own), slopes(plain))
    assert_close(*(jacrev(each, 1)(x[0, 0], w) for each in (own, plain)))
    assert_close(*(torch.func.vjp(each, x[0, 0], w)[1](x[1, 1]) for each in (own, plain)))
    assert_close(*(torch.autograd.functional.jacobian(each, (x[0, 0], w), vectorize=False) for each in (own, plain)))


def test_vmap_of_scalars_folds_inouts_and_packed_inputs():
    x, w, eps = sample((2, 3, 5, 4), 4, 2)
    assert_close(vmap(own_norm, (0, None, 0))(x, w, eps.abs()), norm(x, w, eps.abs().float().view(2, 1, 1, 1)))
    matrix = x[0, 0].detach()
    packed = SPEC["project"].pack(w=matrix)
    agree_with_gradients(vmap(lambda x: SPEC["project"](x, packed))(x), x @ matrix.T, x)
    rows = torch.zeros(2, 3)
    vmap(lambda by, row: SPEC["bump"](by, row) or row)(torch.tensor([1.0, 2]), rows)
    assert rows.tolist() == [[1] * 3, [2] * 3]
    with pytest.raises(ckgen.Error, match="each member its own"):
        vmap(lambda by: SPEC["bump"](by, rows[0]) or by)(torch.ones(2))


def test_vmap_over_single_rows():
    x, w = sample((5, 4), 4)
    assert_close(
        *(vmap(grad(lambda w, row, f=f: f(row, w).sin().sum(), (0, 1)), (None, 0))(w, x) for f in (own_norm, norm))
    )
    assert_close(vmap(lambda x: SPEC["squash"](x, 1.0))(w), w.tanh())


def test_func_under_compile():
    x, w = sample((3, 5, 4), 4)

    def slopes(layer):
        return vmap(grad(lambda x: layer(x, w.detach()).sin().sum()))

    assert_close(compile_counting(slopes(own_norm))[0](x.detach()), slopes(norm)(x))


# Further derivatives --------------------------------------------------------------------------------------------------


def test_second_and_third_derivatives():
    x, w = sample((2, 3, 4), 4)
    assert torch.autograd.gradgradcheck(own_norm, (x, w), check_fwd_over_rev=True)
    assert torch.autograd.gradgradcheck(lambda x: SPEC["pick"](x, torch.tensor([0, 3, 1]), 0)[0], x[0])
    # Every seed is 0 at the least of a loss.
    assert_close(*(hessian(lambda v, f=f: (f(x, v) - f(x, w)).square().sum())(w) for f in (own_norm, norm)))
    third = grad(grad(grad(lambda x: SPEC["squash"](x[None], 1.0)[0])))
    assert_close(third(w[0]), grad(grad(grad(torch.tanh)))(w[0]))


def test_a_scan_has_second_derivatives():
    assert torch.autograd.gradgradcheck(SPEC["smooth"], sample((5, 4), 4), check_fwd_over_rev=True)


def test_a_second_derivative_that_cannot_be_derived_says_why():
    text = """kernel f[T, V](in at: i32[T], in w: f64[V], out y: f64) {
      carry s = 0.0  scan t < T { s = sin(s + (w[at[t]] ?? 0)) }  y = s
    }"""
    kernel, at, (w,) = ckgen.parse(text)["f"], torch.tensor([1, 0, 1]), sample(2)
    (slope,) = torch.autograd.grad(kernel(at, w), w, create_graph=True)
    with pytest.raises(ckgen.Error, match="no gradient by w: .* every step of a scan.*with_gradient"):
        slope.sum().backward()
    with pytest.raises(ckgen.Error, match="no forward-mode derivative: .* every step of a scan"):
        jvp(lambda w: kernel(at, w), (w,), (w,))


def test_forward_mode_however_it_is_reached():
    (x,), one = (each.detach() for each in sample(2)), torch.tensor(1.0)

    class Model(torch.nn.Module):
        def forward(self, x):
            return SPEC["squash"].operator(x, one)

    exported = torch.export.export(Model(), (x,))
    ways = [
        lambda f: jvp(f, (x,), (x,)),
        lambda f: jvp(lambda y: jvp(lambda s: s * f(y * s), (x + 1,), (x,))[1], (x,), (x,)),
        lambda f: jvp(functionalize(f), (x,), (x,)),
        lambda f: torch.compile(lambda y, t: jvp(f, (y,), (t,))[1], backend="aot_eager")(x, x + 0),
        lambda f: jacfwd(f)(x),
    ]
    for function in (
        lambda x: SPEC["squash"](x, 1),
        Model(),
        exported.module(),
        exported.run_decompositions().module(),
    ):
        for way in ways:
            torch.compiler.reset()
            assert_close(way(function), way(torch.tanh))


# Gradients that are written by hand -----------------------------------------------------------------------------------


def test_a_backward_kernel_that_reads_the_result():
    squash, (x,) = SPEC["squash"].with_gradient(SPEC["squash_slope"]), sample((2, 3))
    assert torch.autograd.gradgradcheck(squash, (x, 2.0)) and torch.autograd.gradcheck(squash, (x, 2.0))
    assert copy.deepcopy(squash) is pickle.loads(pickle.dumps(squash)) is squash
    with pytest.raises(ckgen.Error, match="'squash_slope' gives no 'd_by'"):
        squash(x, x[0, 0]).sum().backward()
    with pytest.raises(ckgen.Error, match="'norm' has `in w`; for 'squash', it may take x, by, y, d_y and give d_x"):
        SPEC["squash"].with_gradient(SPEC["norm"])


def test_the_written_gradient_is_used_however_it_is_reached():
    through, (x,) = SPEC["squash"].with_gradient(SPEC["unchanged"]), sample((2, 3))

    def function(x):
        return through(x, 3.0)

    for way in (function, vmap(function), compile_counting(function)[0]):
        assert torch.autograd.grad(way(x).sum(), x)[0].eq(1).all()
    assert vmap(function)(x[:0]).shape == (0, 3)
    assert vmap(grad(lambda x: function(x).sum()))(x).eq(1).all()
    assert not torch.autograd.grad(SPEC["squash"](x, 3.0).sum(), x)[0].eq(1).any()
    with pytest.raises(ckgen.Error, match="written by hand"):
        jvp(function, (x,), (x,))
