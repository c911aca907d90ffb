"""A bad call gives its error in both forms and writes nothing; a call that only looks bad is accepted."""

import resource
from pathlib import Path

import numpy as np
import pytest
from generated import BAD_SIZE, BAD_STRIDE, NO_MEMORY, NULL, OVERLAP, REQUIRE, TARGETS, isolated
from workloads import WORKLOADS, library_of, prepare

pytestmark = pytest.mark.parametrize("target", TARGETS)
every_workload = pytest.mark.parametrize("workload", WORKLOADS)
ROWS = {"N": 7, "D": 37}


def contents(call):
    return [value.tobytes() for value in call.values.values() if isinstance(value, np.ndarray)]


def assert_refused(call, error):
    before = contents(call)
    workspace = np.zeros(max(call.workspace(3), 0), np.uint8)
    assert call.plain() == error
    for phase in range(max(call.phases(), 1)):
        assert [call.share(workspace.ctypes.data, workspace.size, phase, share, 3) for share in range(3)] == [error] * 3
    assert contents(call) == before


@every_workload
def test_negative_and_overflowing_sizes(build, workload, target):
    library, name, sizes = prepare(build, workload, target)
    values = library.kernels[name].sample(sizes)
    for bad in [{size: value} for size in sizes for value in (-1, -(2**63))] + [dict.fromkeys(sizes, 2**62)]:
        call = library.call(name, sizes | bad, values)
        assert (call.phases(), call.workspace(1)) == (BAD_SIZE, BAD_SIZE), bad
        assert_refused(call, BAD_SIZE)


@every_workload
def test_each_null_tensor(build, workload, target):
    library, name, sizes = prepare(build, workload, target)
    kernel = library.kernels[name]
    values = kernel.sample(sizes)
    for each in kernel.parameters:
        if not each.by_value:
            strides = {each.name: [step // values[each.name].itemsize for step in values[each.name].strides[:-1]]}
            call = library.call(name, sizes, values | {each.name: None}, strides if each.strided else None)
            assert_refused(call, NULL)


@every_workload
def test_each_overlap_that_is_not_listed(build, workload, target):
    library, name, sizes = prepare(build, workload, target)
    kernel = library.kernels[name]
    values = kernel.sample(sizes)
    tensors = [each.name for each in kernel.parameters if not each.by_value]
    for output, other in ((output, other) for output in kernel.outputs for other in tensors if other != output):
        first, second = values[output], values[other]
        memory = np.zeros(2 * first.nbytes + second.nbytes, np.uint8)
        inside = np.ndarray(second.shape, second.dtype, memory, first.nbytes)
        # By one byte at either end, and from the same start.
        starts = [1, first.nbytes + second.nbytes - 1] + [first.nbytes] * ((output, other) not in kernel.in_place)
        for start in starts:
            clashing = {other: inside, output: np.ndarray(first.shape, first.dtype, memory, start)}
            assert_refused(library.call(name, sizes, values | clashing), OVERLAP)
        for start in (0, first.nbytes + second.nbytes):
            touching = {other: inside, output: np.ndarray(first.shape, first.dtype, memory, start)}
            assert library.call(name, sizes, kernel.sample(sizes) | touching).plain() == 0


@every_workload
def test_a_short_workspace_and_shares_that_do_not_exist(build, workload, target):
    library, name, sizes = prepare(build, workload, target)
    call = library.call(name, sizes)
    before, size = contents(call), call.workspace(3)
    workspace = np.zeros(size, np.uint8)
    for phase, share in np.ndindex(call.phases() if size else 0, 3):
        assert call.share(workspace.ctypes.data, size - 1, phase, share, 3) == NO_MEMORY
        assert call.share(None, size, phase, share, 3) == NULL
    for numbers in [(-1, 0, 3), (call.phases(), 0, 3), (0, -1, 3), (0, 3, 3), (0, 0, 0), (0, 0, -1)]:
        assert call.share(workspace.ctypes.data, size, *numbers) == BAD_SIZE
    assert call.workspace(0) == BAD_SIZE
    assert contents(call) == before


@every_workload
def test_empty_tensors_may_be_null(build, workload, target):
    library, name, usual = prepare(build, workload, target)
    kernel = library.kernels[name]
    # These would give a negative dimension or a read out of range.
    bad = {"causal_conv": "K", "evens": "N", "last_bytes": "D"}.get(name)

    def sweep():
        for sizes in (usual | {size: 0} for size in usual if size != bad):
            values = kernel.sample(sizes)
            empty = [each for each in kernel.parameters if not values[each.name].size]
            strides = {each.name: [0] * (len(each.dimensions) - 1) for each in empty if each.strided}
            call = library.call(name, sizes, values | {each.name: None for each in empty}, strides)
            assert call.plain() == 0, sizes
            for key, bits in library.bits(name, sizes).items():
                assert values[key].tobytes() == bits, sizes
            call.in_shares(3, np.zeros(call.workspace(3), np.uint8))

    isolated(sweep)


def test_a_failed_allocation(build, target):
    library, sizes = library_of(build, "slide", target), {"D": 2**26}

    def starve():
        x = np.zeros(2**26, np.float32)
        x[:3] = 1, 2, 3
        call = library.call("slide", sizes, {"x": x})
        assert call.workspace(1) > 2**27
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**24, used + 2**24))
        assert call.plain() == NO_MEMORY
        assert x[:4].tolist() == [1, 2, 3, 0]

    isolated(starve)


@pytest.mark.parametrize(("length", "error"), [(1000, REQUIRE), (8, BAD_SIZE), (0, BAD_SIZE)])
def test_sizes_that_the_spec_rules_out(build, target, length, error):
    call = library_of(build, "evens", target).call("evens", {"N": length, "D": 5})
    assert (call.phases(), call.workspace(1)) == (error, error)
    assert_refused(call, error)


@pytest.mark.parametrize(
    ("tensor", "stride", "error"),
    [("x", -1, BAD_STRIDE), ("y", -37, BAD_STRIDE), ("x", 2**61, BAD_STRIDE), ("y", 36, OVERLAP), ("y", 0, OVERLAP)],
)
def test_bad_strides(build, target, tensor, stride, error):
    assert_refused(library_of(build, "rows", target).call("rows", ROWS, strides={tensor: [stride]}), error)


def test_column_ranges_of_one_matrix(build, target):
    library = library_of(build, "rows", target)
    values, matrix = library.kernels["rows"].sample(ROWS), np.full((7, 80), 9, np.float32)
    for x, y in [(matrix[:, :37], matrix[:, 37:74]), (matrix[:, 37:74], matrix[:, :37])]:
        x[...] = values["x"]
        assert library.bits("rows", ROWS, values | {"x": x, "y": y}) == library.bits("rows", ROWS)
    assert (matrix[:, 74:] == 9).all()
    assert_refused(library.call("rows", ROWS, values | {"x": matrix[:, :37], "y": matrix[:, 36:73]}), OVERLAP)
    # The same pointer is in place only with the same strides.
    assert_refused(library.call("rows", ROWS, values | {"x": matrix, "y": matrix}, {"x": [37], "y": [40]}), OVERLAP)


def test_inputs_may_overlap_and_repeat_a_row(build, target):
    library = library_of(build, "rows", target)
    w, y = np.arange(37, dtype=np.float32), np.zeros((7, 37), np.float32)
    library.bits("rows", ROWS, {"x": np.broadcast_to(w, y.shape), "w": w, "y": y})
    assert (y == w * w + 1).all()


def test_a_fixed_size_keeps_its_argument_and_refuses_other_values(build, target):
    text = "kernel total[N, D](in x: i8[N, D], out y: f32[N]) { y[n] = sum(d: x[n, d] * 0.5) }"
    library = build.library(text, "-t", target, "-D", "D=37")
    call = library.call("total", ROWS)
    assert call.plain() == 0
    assert (call.values["y"] == call.values["x"].sum(axis=1) / 2).all()
    for length in (0, 36, 38):
        assert_refused(library.call("total", ROWS | {"D": length}), BAD_SIZE)
