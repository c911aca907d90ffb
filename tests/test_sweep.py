"""A sample of the accuracy sweep, built as `make sweep` builds it."""

import pytest
from generated import TARGETS
from test_build import call
from test_builtins import EXACT, OF_TWO


@pytest.fixture(scope="module")
def folder(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    call(folder, root / "configure", "CFLAGS=-O0")
    return folder


def rows_of(output):
    return [line.split() for line in output.splitlines()[1:]]


def test_the_sweep_passes_on_a_sample_and_can_fail(folder):
    """One test, so that parallel workers do not each build the program."""
    rows = rows_of(call(folder, "make", "-s", "sweep", "SWEEP=--stride 4093"))
    assert {(row[0], row[1]) for row in rows} == {(name, target) for name in [*EXACT, *OF_TWO] for target in TARGETS}
    for name, _, inputs, error, result, *_ in rows:
        assert int(inputs) == -(-(2 ** (28 if name in OF_TWO else 32)) // 4093)
        assert result == "ok"
        # Rounding alone costs nearly half a unit, so less would mean that nothing was measured.
        assert float(error) == 0 if name in ("abs", "floor", "round", "relu") else 0.49 <= float(error) <= 4

    rows = rows_of(call(folder, folder / "obj/sweep", "--stride", 65537, "--bound", 0.25, "log", status=1))
    assert [(row[0], row[4]) for row in rows] == [("log", "FAILED")] * len(TARGETS)
    assert "no function 'tangent'" in call(folder, folder / "obj/sweep", "tangent", status=2)
