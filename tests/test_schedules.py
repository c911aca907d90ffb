"""The shipped kernels' schedules and generated text, as tests/schedules records them.

A change to a cost or a rewrite then shows as a diff. After reading that, `make schedules` renews the record.
"""

import difflib
import os
import re
import zlib

import pytest
from conftest import ROOT
from generated import SHIPPED


def sum_up_text(build, spec):
    files = {path.name: path.read_bytes() for path in sorted(build.by_default(spec).iterdir())}
    return "".join(
        f"{name}: {len(text.splitlines())} lines, CRC {zlib.crc32(text):08x}\n" for name, text in files.items()
    )


def describe(build, ckgen, spec):
    """The loop trees and the homes, without the estimates, which move with every constant."""
    explained = re.sub(r"^    strategies for .*\n(      .*\n)*", "", ckgen("explain", spec).stdout, flags=re.MULTILINE)
    return f"{sum_up_text(build, spec)}\n{explained}"


@pytest.mark.parametrize("spec", SHIPPED, ids=lambda spec: spec.stem)
def test_as_recorded(build, ckgen, spec):
    record, now = ROOT / f"tests/schedules/{spec.stem}.txt", describe(build, ckgen, spec)
    if os.environ.get("CKGEN_RECORD"):
        record.write_text(now)
    changes = list(difflib.unified_diff(record.read_text().splitlines(), now.splitlines(), lineterm=""))
    assert not changes, "\n".join(["If this is meant, run `make schedules`.", *changes[2:200]])


@pytest.mark.parametrize("spec", SHIPPED, ids=lambda spec: spec.stem)
def test_the_text_alone(build, spec):
    """For a slow build of ckgen, which need not map each kernel a second time to explain it."""
    assert (ROOT / f"tests/schedules/{spec.stem}.txt").read_text().startswith(sum_up_text(build, spec))
