// The table of targets.
#ifndef CKGEN_TARGETS_H
#define CKGEN_TARGETS_H

#include "gen/map/map.h"
#include "gen/write_c/cpu.h"
#include "gen/write_c/devices.h"

typedef struct {
  Schedules (*map)(Arena *arena, const Kernel *kernel, const Machine *machine, const char *strategy);
  const Cpu *cpu; // either this or the next is NULL
  const Device *device;
} Target;

const Target *target_of(CkgenTarget target);
const Machine *machine_in(const Target *target);
static inline const Machine *machine_of(CkgenTarget target) { return machine_in(target_of(target)); }
static inline const Device *device_of(CkgenTarget target) { return target_of(target)->device; }
CpuFamilies list_families(Arena *arena);

#endif
