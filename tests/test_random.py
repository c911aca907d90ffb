"""A short, seeded run of the random tester. For a long one, run `python3 -m random_specs --minutes 30` in tests/."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("target", "seed"),
    zip(["c", "avx2", "avx512", "jit-c", "jit-avx2", "jit-avx512", "cuda", "metal", "et"], range(0, 1000, 100)),
)
def test_random_specs_match_the_interpreter(ckgen, root, tmp_path, target, seed):
    options = f"--targets {target} --seed {seed} --count 4 --strategies 1 -O1 --shrink-seconds 10".split()
    command = [sys.executable, "-m", "random_specs", "--ckgen", ckgen.path, "--output", tmp_path, *options]
    done = subprocess.run(command, cwd=root / "tests", capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
