// Prints schedules, for `ckgen explain --dump`.
#include "gen/schedule/schedule.h"

void dump_nests(Text *out, Nests roots) {
  FOR_EACH (const Nest *, nest, roots) {
    text_print(out, "%*s", 2 * nest->depth + 2, "");
    if (nest->kind == NEST_STAGE)
      dump_stage(out, nest->profile->stage);
    else
      text_print(out, "%s %s lanes=%d copies=%d%s%s%s\n", nest->scan ? "scan" : "loop", nest->index->name, nest->lanes,
                 nest->copies,
                 nest->threads * nest->adjacent > 1 ? format(out->arena, " threads=%d stride=%d adjacent=%d",
                                                             nest->threads, nest->thread_stride, nest->adjacent)
                                                    : "",
                 nest->unrolled ? " unrolled" : "", nest->sequential ? " sequential" : "");
    dump_nests(out, nest->children);
  }
}

void dump_schedule(Text *out, const Schedule *schedule) {
  static const char *const kinds[] = {"parameter", "registers", "stack", "share", "workspace", "output"};
  FOR_EACH (Phase, phase, schedule->phases) {
    text_print(out, "phase %d task_loops=%d\n", phase_at, phase.task_loops.count);
    dump_nests(out, phase.roots);
  }
  FOR_EACH (const Home *, home, schedule->homes.list)
    if (home->kind != HOME_PARAMETER)
      text_print(out, "home %s %s scope=%s\n", home->tensor->name, kinds[home->kind],
                 home->scope ? home->scope->index->name : "-");
}
