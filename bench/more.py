"""The section `more`: further kernels against plain C, at the sizes of real models and solvers."""

import kernels_more as kernels
from duel import Duel
from runner import Runner
from toolchain import ALL_TARGETS, NATIVE

WORKLOADS = [
    kernels.TOKEN_SHIFT.at("prefill", 1, 128, 2048),
    kernels.WKV6.at("decode", 1, 1, 32, 64),
    kernels.WKV6.at("prefill", 1, 128, 32, 64),
    kernels.GATED_DELTA_RULE.at("decode", 1, 1, 16, 128),
    kernels.GATED_DELTA_RULE.at("prefill", 1, 128, 16, 128),
    kernels.MAMBA2_SCAN.at("decode", 1, 1, 24, 64, 128),
    kernels.MAMBA2_SCAN.at("prefill", 1, 128, 24, 64, 128),
    kernels.CAUSAL_ATTENTION.at("prefill", 12, 512, 64),
    kernels.ROPE_INTERLEAVED.at("prefill", 64, 32, 64),
    kernels.LINEAR.at("batch", 8, 2048, 2048),
    kernels.LINEAR.at("prefill", 128, 3072, 768),
    kernels.MATVEC.at("cache", 128, 768),
    kernels.MATVEC.at("layer", 4096, 4096),
    kernels.QUANTISE_Q8.at("cache", 2048),
    kernels.MATVEC_Q8.at("layer", 4096, 128),
    kernels.ADD_RMSNORM.at("cache", 8, 4096),
    kernels.ADD_RMSNORM.at("memory", 2048, 4096),
    kernels.RMSNORM_BACKWARD.at("cache", 16, 4096),
    kernels.RMSNORM_BACKWARD.at("memory", 2048, 4096),
    kernels.CROSS_ENTROPY.at("batch", 64, 32000),
    kernels.HELMHOLTZ.at("cache", 12, 8),
    kernels.HELMHOLTZ.at("memory", 4096, 8),
    kernels.INTERPOLATE.at("cache", 24, 8, 12),
    kernels.INTERPOLATE.at("memory", 4096, 8, 12),
]


def more(runner: Runner) -> None:
    caption = "ckgen's speed on further kernels, with plain C as 1."
    Duel("plain_more.c", NATIVE, ALL_TARGETS).fill(runner, "more", caption, WORKLOADS)
