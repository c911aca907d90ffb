// Works out the launches of a call, as a generated launcher does.
#include "gen/device.h"

#include "gen/oracle/oracle.h"

#include <stdlib.h>

typedef struct {
  const CkgenDeviceCode *code;
  const int64_t *sizes;
  CkgenPlan plan;
} Request;

static void plan_launches(Arena *arena, void *data) {
  Request *request = data;
  const CkgenDeviceCode *code = request->code;
  Exprs values = {0};
  FOR_EACH (DeviceVariant, variant, code->variants) PUSH(arena, values, variant.serves);
  const int64_t *serves = evaluate_sizes(arena, code->kernel, request->sizes, values);
  int number = 0;
  while (!serves[number]) number++;

  const DeviceVariant variant = code->variants.items[number];
  values.count = 0;
  FOR_EACH (NamedLaunch, launch, variant.launches) PUSH(arena, values, launch.blocks);
  PUSH(arena, values, variant.is_small);
  PUSH(arena, values, variant.workspace_bytes);
  const int64_t *counts = evaluate_sizes(arena, code->kernel, request->sizes, values);
  if (counts[values.count - 1] < 0)
    fail(arena, CKGEN_FAULT_OTHER, "kernel '%s' cannot run at these sizes: its workspace overflows",
         code->kernel->name);
  const int64_t *given = evaluate_sizes(arena, code->kernel, request->sizes, variant.given);
  CkgenLaunch *launches = calloc((size_t)variant.launches.count + 1, sizeof *launches);
  if (!launches) fail(arena, CKGEN_FAULT_OTHER, "out of memory");
  FOR_EACH (NamedLaunch, launch, variant.launches)
    launches[launch_at] = (CkgenLaunch){launch.name, counts[launch_at], launch.threads};
  request->plan = (CkgenPlan){number,   variant.code,           counts[values.count - 1], counts[values.count - 2],
                              launches, variant.launches.count, variant.given.count,      {0}};
  for (int at = 0; at < variant.given.count; at++) request->plan.given[at] = given[at];
}

bool ckgen_plan_launches(const CkgenDeviceCode *code, const int64_t *sizes, CkgenPlan *plan, CkgenError *error) {
  Request request = {.code = code, .sizes = sizes};
  const bool done = protect(plan_launches, &request, NULL, error);
  *plan = request.plan;
  return done;
}

const char *ckgen_device_signature(const CkgenDeviceCode *code) { return code->signature; }

void ckgen_free_device_code(CkgenDeviceCode *code) {
  if (code) arena_free(code->arena);
}
