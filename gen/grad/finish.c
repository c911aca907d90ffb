// Makes a checked kernel of the drafts: each statement gets indices of its own, and each thing a name of its own.
#include "gen/grad/deriver.h"

#include "gen/ir/notation.h"

typedef struct {
  Deriver *deriver;
  Map values;  // the names that are taken throughout
  Map indices; // and those of the current statement
  Map numbers; // by wish: the last number that it was given
  Map tensors, scans;
  Map needed; // the outer scans that do more than run one inner scan
  Notation notation;
} Finisher;

static bool is_taken(const Finisher *finisher, const char *name) {
  return map_get_name(&finisher->values, name) || map_get_name(&finisher->indices, name);
}

static const char *name_value(Finisher *finisher, const char *wish) {
  Arena *arena = finisher->deriver->arena;
  int *last = map_get_name(&finisher->numbers, wish);
  if (!last) map_put_name(arena, &finisher->numbers, wish, last = NEW(arena, int));
  const char *name = wish;
  while (is_taken(finisher, name)) name = format(arena, "%s%d", wish, ++*last + 1);
  map_put_name(arena, &finisher->values, name, name);
  return name;
}

static const char *name_index(void *data, const char *wish) {
  enum { MOST_TRIES = 9 };
  Finisher *finisher = data;
  Arena *arena = finisher->deriver->arena;
  const char *name = wish;
  for (int number = 2; is_taken(finisher, name); number++)
    name = format(arena, "%s%d", wish, number <= MOST_TRIES ? number : number + (int)finisher->indices.count);
  map_put_name(arena, &finisher->indices, name, name);
  return name;
}

static void keep_live_tensors(Finisher *finisher) {
  Arena *arena = finisher->deriver->arena;
  Kernel *kernel = finisher->deriver->kernel;
  FOR_EACH (CkgenSize, size, kernel->sizes) name_value(finisher, size.name);
  FOR_EACH (CkgenParameter, parameter, kernel->parameters) name_value(finisher, parameter.name);
  int given = kernel->parameters.count;
  while (given < kernel->tensors.count && is_parameter(kernel->tensors.items[given])) given++;
  kernel->tensors.count = given;
  FOR_EACH (const Stage *, stage, kernel->stages) {
    if (is_parameter(stage->target) || map_get(&finisher->tensors, stage->target)) continue;
    Tensor *tensor = NEW(arena, Tensor);
    *tensor = *stage->target;
    tensor->id = kernel->tensors.count;
    tensor->name = name_value(finisher, tensor->name);
    map_put(arena, &finisher->tensors, stage->target, tensor);
    PUSH(arena, kernel->tensors, tensor);
  }
}

static void name_count(Finisher *finisher, const Expr *count, const char *wish) {
  if (!is_constant(count) && !map_get(&finisher->notation.names, count))
    declare_count(&finisher->notation, count, name_value(finisher, wish));
}

static void find_needed_scans(Finisher *finisher) {
  const Stages stages = finisher->deriver->kernel->stages;
  FOR_EACH (const Stage *, stage, stages) {
    const Scan *scan = stage->scan, *previous = stage_at ? stages.items[stage_at - 1]->scan : NULL;
    if (scan && (scan->has_segments || (previous != scan && outermost(previous) == scan->outer)))
      map_put(finisher->deriver->arena, &finisher->needed, outermost(scan), scan);
  }
  FOR_EACH (const Stage *, stage, stages) {
    if (!stage->scan || !map_get(&finisher->needed, stage->scan->outer)) continue;
    name_count(finisher, stage->scan->segment_length, "segment_length");
    name_count(finisher, stage->scan->outer->index->extent, "segments");
  }
}

static const Scan *finish_scan(Finisher *finisher, const Scan *draft) {
  Deriver *deriver = finisher->deriver;
  Scan *scan = map_get(&finisher->scans, draft);
  if (!scan) {
    map_put(deriver->arena, &finisher->scans, draft, scan = NEW(deriver->arena, Scan));
    *scan = *draft;
  }
  scan->outer = map_get(&finisher->needed, draft->outer) ? finish_scan(finisher, draft->outer) : NULL;
  if (scan->index != draft->index) {
    map_put_name(deriver->arena, &finisher->indices, scan->index->name, scan);
    return scan;
  }
  scan->index = new_index(deriver->pool, name_index(finisher, draft->index->name), draft->index->extent);
  scan->text = scan_text(&finisher->notation, scan);
  return scan;
}

static void note_functions(Kernel *kernel, const Stage *stage) {
  const Exprs nodes = stage_nodes(kernel->pool->arena, stage);
  FOR_EACH (const Expr *, node, nodes) {
    kernel->calls_library |= op_info(op_of(node))->kind == KIND_ELEMENTARY;
    kernel->uses_sleef |= is_sleef(node->head.library);
  }
}

void finish_kernel(Deriver *deriver, const Expander *expander) {
  Kernel *kernel = deriver->kernel;
  Finisher finisher = {.deriver = deriver, .notation = {.arena = deriver->arena, .pool = deriver->pool}};
  remove_dead_stages(kernel);
  keep_live_tensors(&finisher);
  find_needed_scans(&finisher);
  FOR_EACH (const Stage *, draft, kernel->stages) {
    Copier copier = {.deriver = deriver,
                     .tensors = finisher.tensors,
                     .name_index = name_index,
                     .names = &finisher,
                     .expander = expander};
    finisher.indices = (Map){0};
    const Scan *scan = draft->scan ? finish_scan(&finisher, draft->scan) : NULL;
    if (scan) map_put(deriver->arena, &copier.values, draft->scan->index, expr_index(deriver->pool, scan->index));
    Stage *stage = kernel->stages.items[draft_at] = copy_stage(&copier, draft);
    stage->scan = scan;
    PUSH(deriver->arena, stage->texts, statement_text(&finisher.notation, stage));
    note_functions(kernel, stage);
  }
  kernel->body_text = body_text(&finisher.notation, kernel);
}
