#!/usr/bin/env python3
"""A `cc` that builds AVX-512 code for AVX2, so that a CPU without it can test ckgen's schedules, masks and intrinsics.

Clang turns most intrinsics into plain LLVM, as the JIT writes it, and LLVM splits that into narrower registers.
stand_ins.c has the rest. This does not test GCC, the encodings, the dispatch or speed.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(sys.argv[0]).absolute().parent
CLANG = ["clang", "-march=x86-64-v4", "-O1", "-fPIC", "-ffp-contract=off", "-S", "-emit-llvm", "-o", "-"]
# C has no type for the masks of these.
GATHER = """
define <16 x float> @lowered_mask_gather_dps_512(<16 x float> %old, ptr %base, <16 x i32> %at, <16 x i1> %on, i32) #0 {
  %places = getelementptr float, ptr %base, <16 x i32> %at
  %new = call <16 x float> @llvm.masked.gather(<16 x ptr> %places, i32 1, <16 x i1> %on, <16 x float> %old)
  ret <16 x float> %new
}
define <8 x double> @lowered_mask_gather_qpd_512(<8 x double> %old, ptr %base, <8 x i64> %at, <8 x i1> %on, i32) #0 {
  %places = getelementptr double, ptr %base, <8 x i64> %at
  %new = call <8 x double> @llvm.masked.gather.v8f64(<8 x ptr> %places, i32 1, <8 x i1> %on, <8 x double> %old)
  ret <8 x double> %new
}
"""


def output_of(*words, text=None):
    return subprocess.run(words, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def retarget(code):
    code = re.sub(r'"(target-cpu|tune-cpu|min-legal-vector-width|prefer-vector-width)"="[^"]*"', "", code)
    code = re.sub(r'"target-features"="[^"]*"', '"target-features"="+avx2,+fma,+f16c"', code)
    code = re.sub(r'.*asm sideeffect "", "=r,v".*', lambda line: re.sub("= call.*", "= add i32 0, 0", line[0]), code)
    code = re.sub(r"@llvm\.x86\.avx512\.([\w.]+)", lambda name: "@lowered_" + name[1].replace(".", "_"), code)
    return re.sub(r"@(Sleef_\w+avx512f)", r"@lowered_\1", code).replace(" immarg", "")


def lower(code):
    link = ["llvm-link-19", "--suppress-warnings", "--only-needed", "--internalize", "-S", "-", HERE / "stand_ins.ll"]
    return output_of(*link, text=retarget(code))


def build(source, flags, target):
    code = lower(output_of(*CLANG, *flags, "-D__builtin_cpu_supports(feature)=1", source))
    output_of("llc-19", "-O1", "-relocation-model=pic", "-filetype=obj", "-o", target, text=code)


def main(words):
    if words[0] == "--stand-ins":
        print(retarget(output_of(*CLANG, "-fno-vectorize", "-fno-slp-vectorize", words[1])) + GATHER)
        return 0
    if words[0] == "--lower":
        code = Path(words[1]).read_text()
        print(lower(code) if "avx512" in code else code)
        return 0
    path = os.pathsep.join(folder for folder in os.get_exec_path() if Path(folder).absolute() != HERE)
    flags = [word for word in words if word.startswith(("-D", "-I"))]
    with tempfile.TemporaryDirectory() as folder:
        for at, source in enumerate(map(Path, words)):
            if source.suffix == ".c" and re.search("CKG_AVX512|CKG_VNNI", source.read_text()):
                if "-c" in words:
                    build(source, flags, words[words.index("-o") + 1] if "-o" in words else f"{source.stem}.o")
                    return 0
                words[at] = f"{folder}/{at}.o"
                build(source, flags, words[at])
        return subprocess.call([shutil.which("cc", path=path), *words])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
