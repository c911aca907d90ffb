// A row for each target. All else that is particular to one stands in its emit_ folder.
#include "gen/targets.h"

#include "gen/emit_msl/msl.h"
#include "gen/emit_neon/neon.h"
#include "gen/emit_ptx/ptx.h"
#include "gen/emit_rvv_et/et.h"
#include "gen/emit_x86/x86.h"

static const Target TARGETS[CKGEN_TARGET_COUNT] = {
    [CKGEN_TARGET_C] = {.map = map_kernel, .cpu = &PORTABLE_CPU},
    [CKGEN_TARGET_AVX2] = {.map = map_kernel, .cpu = &AVX2_CPU},
    [CKGEN_TARGET_AVX512] = {.map = map_kernel, .cpu = &AVX512_CPU},
    [CKGEN_TARGET_CUDA] = {.map = map_grid, .device = &CUDA_DEVICE},
    [CKGEN_TARGET_METAL] = {.map = map_grid, .device = &METAL_DEVICE},
    [CKGEN_TARGET_ET] = {.map = map_kernel, .device = &ET_DEVICE},
    [CKGEN_TARGET_NEON] = {.map = map_kernel, .cpu = &NEON_CPU},
};

const Target *target_of(CkgenTarget target) { return &TARGETS[target]; }

const Machine *machine_in(const Target *target) {
  return (target->cpu ? target->cpu->dialect : target->device->dialect)->machine;
}

CpuFamilies list_families(Arena *arena) {
  CpuFamilies families = {0};
  for (const Target *target = TARGETS; target < TARGETS + CKGEN_TARGET_COUNT; target++) {
    const CpuFamily *family = target->cpu ? target->cpu->family : NULL;
    if (family && (!families.count || LAST(families) != family)) PUSH(arena, families, family);
  }
  return families;
}

const char *ckgen_target_name(CkgenTarget target) { return machine_of(target)->name; }

int ckgen_register_bytes(CkgenTarget target) { return machine_of(target)->register_bytes; }
