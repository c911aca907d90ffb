// Finds the stages that work on pairs, however their axes were joined, and gives them one set of indices.
#include "gen/rewrite/pairs.h"

#include "gen/ir/words.h"

typedef struct {
  const Index *of[CKGEN_MAX_RANK]; // the index of the pairs that each dimension stands for, or NULL
} Roles;

typedef struct {
  const Kernel *kernel;
  Pool *pool;
  Arena *arena;
  Pairs *pairs;
  const Lifetime *lives;
  Exprs *reads;     // by place
  Map roles;        // by tensor of pairs
  Stage **restated; // by place: the stage in the indices of the pairs; or NULL
} Finder;

static bool is_defined_once(const Finder *finder, const Tensor *tensor) {
  const Lifetime life = finder->lives[tensor->id];
  return tensor->role == ROLE_LET && life.first == life.last_store && !finder->kernel->stages.items[life.first]->scan;
}

// Roles ---------------------------------------------------------------------------------------------------------------

// A temporary whose rows the stage sums, and whose columns it keeps.
static bool find_seed(Finder *finder, const Stage *site, const Expr *read) {
  const Tensor *tensor = read->head.tensor;
  int row = -1, column = -1;
  for (int at = 0; at < tensor->rank; at++) {
    const Index *axis = bare_index(read_subscripts(read)[at]);
    if (!axis || axis->whole || axis->origin.parts[0]) return false;
    if (axis->extent->range.high <= LONGEST_SIDE || column >= 0) continue;
    if (sums_over(site, axis))
      row = at;
    else if (row >= 0)
      column = at;
  }
  if (column < 0 || !is_defined_once(finder, tensor)) return false;
  Roles *roles = NEW(finder->arena, Roles);
  for (int at = 0; at <= column; at++) {
    roles->of[at] = new_index(finder->pool, bare_index(read_subscripts(read)[at])->name, tensor->dimensions[at]);
    if (at != row && at != column) PUSH(finder->arena, finder->pairs->batch, roles->of[at]);
  }
  finder->pairs->row = roles->of[row];
  finder->pairs->column = roles->of[column];
  map_put(finder->arena, &finder->roles, tensor, roles);
  return true;
}

static bool match_axes(const Finder *finder, const Tensor *tensor, const Expr *const *subscripts, Map *matches) {
  const Roles *roles = map_get(&finder->roles, tensor);
  for (int at = 0; roles && at < tensor->rank; at++) {
    const Index *axis = bare_index(subscripts[at]), *role = roles->of[at];
    if (!role) continue;
    if (!axis || map_get(matches, axis) != (map_get(matches, role) == axis ? role : NULL) ||
        (map_get(matches, role) && map_get(matches, role) != axis))
      return false;
    map_put(finder->arena, matches, axis, role);
    map_put(finder->arena, matches, role, axis);
  }
  return true;
}

// Maps each of the stage's axes that has a role to that, and back. It is empty if they do not agree.
static Map match_stage(const Finder *finder, int place) {
  const Stage *stage = finder->kernel->stages.items[place];
  Map matches = {0};
  bool agrees = !stage->scan && match_axes(finder, stage->target, stage->subscripts, &matches);
  FOR_EACH (const Expr *, read, finder->reads[place])
    agrees = agrees && match_axes(finder, read->head.tensor, read_subscripts(read), &matches);
  return agrees ? matches : (Map){0};
}

static void give_roles(Finder *finder, const Map *matches, const Tensor *tensor, const Expr *const *subscripts) {
  if (map_get(&finder->roles, tensor) || !is_defined_once(finder, tensor)) return;
  Roles *roles = NEW(finder->arena, Roles);
  int sides = 0;
  for (int at = 0; at < tensor->rank; at++) {
    roles->of[at] = bare_index(subscripts[at]) ? map_get(matches, bare_index(subscripts[at])) : NULL;
    sides += roles->of[at] == finder->pairs->row || roles->of[at] == finder->pairs->column;
  }
  if (sides == 2) map_put(finder->arena, &finder->roles, tensor, roles);
}

static void spread_roles(Finder *finder) {
  const Stages stages = finder->kernel->stages;
  for (size_t known = 0; known < finder->roles.count;) {
    known = finder->roles.count;
    for (int step = 1 - stages.count; step < stages.count; step++) {
      const int place = step < 0 ? -step : step;
      const Map matches = match_stage(finder, place);
      if (!matches.count) continue;
      give_roles(finder, &matches, stages.items[place]->target, stages.items[place]->subscripts);
      FOR_EACH (const Expr *, read, finder->reads[place])
        give_roles(finder, &matches, read->head.tensor, read_subscripts(read));
    }
  }
}

// Restating -----------------------------------------------------------------------------------------------------------

typedef struct {
  const Finder *finder;
  const Map *matches;
  const Expr *is_within; // of a column, for a stage that did not go through all of them
} Restating;

static const Expr *restate_node(void *data, const Expr *old, const Expr *const *operands) {
  const Restating *restating = data;
  Pool *pool = restating->finder->pool;
  const Index *column = restating->finder->pairs->column;
  if (bare_index(old)) {
    const Index *role = map_get(restating->matches, bare_index(old));
    return role ? expr_index(pool, role) : NULL;
  }
  const Tensor *tensor = old->head.tensor;
  for (int at = 0; tensor && restating->is_within && at < tensor->rank; at++)
    if (has_index(operands[1 + at]->free, column) && !spans(operands[1 + at], tensor, at))
      return expr_read(pool, tensor, expr_binary(pool, OP_AND, restating->is_within, operands[0]), operands + 1);
  return NULL;
}

static bool is_plain(const Finder *finder, const Stage *stage) {
  const Exprs nodes = stage_nodes(finder->arena, stage);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_REDUCE || op_of(node) == OP_RECUR || is_on_words(op_of(node))) return false;
  for (int at = 0; at < stage->target->rank; at++)
    if (!bare_index(stage->subscripts[at])) return false;
  return is_true(stage->guard) && !stage->accumulates && stage->reduction < REDUCE_ARGMAX;
}

// Or NULL. A sum that stopped at some column goes through all, and has no terms past that one.
static Stage *restate(const Finder *finder, int place) {
  Pool *pool = finder->pool;
  const Stage *old = finder->kernel->stages.items[place];
  const Map matches = match_stage(finder, place);
  if (!matches.count || !is_plain(finder, old)) return NULL;
  Restating restating = {finder, &matches, NULL};
  Rewriter rewriter = {.pool = pool, .rule = restate_node, .data = &restating};
  Stage *stage = NEW(finder->arena, Stage);
  *stage = *old;
  stage->axes = (Indices){0};
  FOR_EACH (const Index *, axis, old->axes) {
    const Index *role = map_get(&matches, axis);
    PUSH(finder->arena, stage->axes, role ? role : axis);
    if (role ? axis->extent == role->extent : is_static(axis->extent)) continue;
    if (role != finder->pairs->column || bound_of(axis) != role->extent) return NULL;
    FOR_EACH (const Index *, needed, axis->extent->free)
      if (!map_get(&matches, needed)) return NULL;
    restating.is_within = expr_binary(pool, OP_LESS, expr_index(pool, role), rewrite(&rewriter, axis->extent));
  }
  rewrite_stage(&rewriter, stage);
  if (restating.is_within && sums_over(stage, finder->pairs->column) && is_real(type_of(stage->body)))
    stage->body = expr_select(pool, restating.is_within, stage->body, expr_real(pool, type_of(stage->body), 0));
  else if (restating.is_within && !map_get(&finder->roles, stage->target))
    return NULL;
  return stage;
}

// Members -------------------------------------------------------------------------------------------------------------

typedef enum { WANTED_IN_TILES = 1, WANTED_WHOLE = 2 } Wanted;

static bool reads_pairs(const Finder *finder, int place) {
  FOR_EACH (const Expr *, read, finder->reads[place])
    if (map_get(&finder->roles, read->head.tensor)) return true;
  return false;
}

static bool is_sum_of_pairs(const Finder *finder, const Stage *stage) {
  if (!stage || stage->reduction != REDUCE_SUM || !is_real(type_of(stage->body)) || !may_reorder(finder->kernel, stage))
    return false;
  FOR_EACH (const Index *, axis, finder->pairs->batch)
    if (!has_index(stage->axes, axis)) return false;
  return sums_over(stage, finder->pairs->row) || sums_over(stage, finder->pairs->column);
}

static void want_reads(const Finder *finder, int place, bool is_member, int *wanted) {
  FOR_EACH (const Expr *, read, finder->reads[place]) {
    const Tensor *tensor = read->head.tensor;
    wanted[tensor->id] |=
        is_member && (tensor->is_flag || map_get(&finder->roles, tensor)) ? WANTED_IN_TILES : WANTED_WHOLE;
  }
}

// From the last stage back. A sum that a member needs whole stays as it is, and so do the values that it reads. Those
// must all keep the rows, or all the columns, so that their loops can go around them.
static bool find_members(Finder *finder, bool *is_member) {
  const Pairs *pairs = finder->pairs;
  int *wanted = NEW_ARRAY(finder->arena, int, finder->kernel->tensors.count);
  bool earlier[2] = {false, false}, has_row_results = false;
  for (int place = finder->kernel->stages.count - 1; place >= 0; place--) {
    const Tensor *target = finder->kernel->stages.items[place]->target;
    const bool is_value = map_get(&finder->roles, target), touches = is_value || reads_pairs(finder, place);
    const Stage *stage = finder->restated[place] = touches ? restate(finder, place) : NULL;
    if (is_value)
      is_member[place] = wanted[target->id] & WANTED_IN_TILES;
    else if (touches)
      is_member[place] = !(wanted[target->id] & WANTED_WHOLE) && is_sum_of_pairs(finder, stage);
    if (is_member[place] && !stage) return false;
    if (is_member[place]) want_reads(finder, place, true, wanted);
    if (wanted[target->id] & (is_member[place] ? WANTED_WHOLE : ~0) || (touches && !is_value && !is_member[place]))
      want_reads(finder, place, false, wanted);
    if (!touches || is_value) continue;
    const Stage *old = finder->kernel->stages.items[place];
    const Map matches = match_stage(finder, place);
    const bool sums_rows = sums_over(old, map_get(&matches, pairs->row)),
               sums_columns = sums_over(old, map_get(&matches, pairs->column));
    has_row_results |= sums_columns && !sums_rows && !target->is_flag;
    if (is_member[place]) continue;
    if (!sums_rows && !sums_columns) return false;
    earlier[0] |= sums_rows;
    earlier[1] |= sums_columns;
  }
  return has_row_results && !(earlier[0] && earlier[1]);
}

// Checks --------------------------------------------------------------------------------------------------------------

// By tensor: whether it is worked out from values of pairs.
static const bool *find_derived(const Finder *finder) {
  bool *is_derived = NEW_ARRAY(finder->arena, bool, finder->kernel->tensors.count);
  FOR_EACH (const Stage *, stage, finder->kernel->stages) {
    bool *own = &is_derived[stage->target->id];
    *own |= map_get(&finder->roles, stage->target) != NULL;
    FOR_EACH (const Expr *, read, finder->reads[stage_at]) *own |= is_derived[read->head.tensor->id];
  }
  return is_derived;
}

// A sum that is computed again may have other bits, and then none of its values would equal their own maximum.
static bool compares_with_earlier(const Finder *finder, const Expr *node, const bool *is_derived) {
  if (op_info(op_of(node))->kind != KIND_COMPARISON || !is_real(type_of(node->operands[0])) ||
      !has_index(node->free, finder->pairs->row) || !has_index(node->free, finder->pairs->column) ||
      is_constant(node->operands[0]) || is_constant(node->operands[1]))
    return false;
  const Exprs parts = postorder(finder->arena, &node, 1);
  FOR_EACH (const Expr *, part, parts)
    if (part->head.tensor && is_derived[part->head.tensor->id] && !map_get(&finder->roles, part->head.tensor))
      return true;
  return false;
}

static bool has_every_pair(const Pairs *pairs, const Expr *read) {
  bool has_all = has_index(read->free, pairs->row) && has_index(read->free, pairs->column);
  FOR_EACH (const Index *, axis, pairs->batch) has_all &= has_index(read->free, axis);
  return has_all && is_real(type_of(read));
}

static bool is_own_part(const Finder *finder, const Expr *read, const Stage *writer) {
  const Pairs *pairs = finder->pairs;
  for (int at = 0; at < writer->target->rank; at++) {
    const Index *axis = bare_index(writer->subscripts[at]);
    if ((axis == pairs->row || axis == pairs->column || has_index(pairs->batch, axis)) &&
        read_subscripts(read)[at] != writer->subscripts[at])
      return false;
  }
  return true;
}

// Whether a member can make the read where the first sum is.
static bool can_read(const Finder *finder, Member member, const Expr *read, const bool *is_member) {
  const Tensor *tensor = read->head.tensor;
  const Pairs *pairs = finder->pairs;
  const int writer = finder->lives[tensor->id].last_store;
  if (writer >= 0 && is_member[writer]) return is_own_part(finder, read, finder->restated[writer]);
  FOR_EACH (InPlacePair, pair, finder->kernel->in_place)
    if (pair.input == tensor->id && finder->lives[pair.output].last_store < pairs->first_sum) return false;
  return writer < 0 ? !has_every_pair(pairs, read) : writer < member.place && !pairs->is_late[writer];
}

static const bool *find_late(const Finder *finder, const bool *is_member) {
  const Stages stages = finder->kernel->stages;
  bool *is_late = NEW_ARRAY(finder->arena, bool, stages.count),
       *waits = NEW_ARRAY(finder->arena, bool, finder->kernel->tensors.count);
  for (int place = finder->pairs->first_sum; place < stages.count; place++) {
    const Stage *stage = stages.items[place];
    is_late[place] = stage->scan || !is_defined_once(finder, stage->target) ||
                     (is_member[place] && !map_get(&finder->roles, stage->target));
    // The stages of other pairs' tiles must stay together.
    FOR_EACH (const Index *, axis, stage->axes) is_late[place] |= axis->whole != NULL;
    FOR_EACH (const Expr *, read, finder->reads[place]) is_late[place] |= waits[read->head.tensor->id];
    waits[stage->target->id] |= is_late[place];
  }
  return is_late;
}

static bool list_members(Finder *finder, const bool *is_member) {
  Pairs *pairs = finder->pairs;
  pairs->first_sum = -1;
  FOR_EACH (const Stage *, stage, finder->kernel->stages) {
    if (!is_member[stage_at]) continue;
    PUSH(finder->arena, pairs->members,
         (Member){finder->restated[stage_at], stage_at, !map_get(&finder->roles, stage->target)});
    if (LAST(pairs->members).is_sum && pairs->first_sum < 0) pairs->first_sum = stage_at;
  }
  pairs->is_late = find_late(finder, is_member);
  const bool *is_derived = find_derived(finder);
  FOR_EACH (Member, member, pairs->members) {
    const Exprs nodes = stage_nodes(finder->arena, member.stage);
    FOR_EACH (const Expr *, node, nodes)
      if (node->head.tensor ? !can_read(finder, member, node, is_member)
                            : compares_with_earlier(finder, node, is_derived))
        return false;
  }
  return true;
}

bool find_pairs(const Kernel *kernel, int place, Pairs *pairs) {
  Arena *arena = kernel->pool->arena;
  const Stage *site = kernel->stages.items[place];
  if (site->reduction != REDUCE_SUM || site->scan || site->target->is_flag || site->reduced == site->axes.count ||
      kernel->stages.count > MOST_COPIED_STAGES || !may_reorder(kernel, site))
    return false;
  *pairs = (Pairs){0};
  Finder finder = {.kernel = kernel, .pool = kernel->pool, .arena = arena, .pairs = pairs};
  const Exprs own = stage_reads(arena, site);
  FOR_EACH (const Expr *, read, own) {
    if (read->head.tensor->role != ROLE_LET || read->head.tensor->rank < 2 || pairs->row) continue;
    if (!finder.lives) finder.lives = find_lifetimes(kernel);
    find_seed(&finder, site, read);
  }
  if (!pairs->row) return false;
  finder.reads = NEW_ARRAY(arena, Exprs, kernel->stages.count);
  finder.restated = NEW_ARRAY(arena, Stage *, kernel->stages.count);
  FOR_EACH (const Stage *, stage, kernel->stages) finder.reads[stage_at] = stage_reads(arena, stage);
  spread_roles(&finder);
  bool *is_member = NEW_ARRAY(arena, bool, kernel->stages.count);
  if (!find_members(&finder, is_member) || !is_member[place] || !list_members(&finder, is_member)) return false;
  find_spans(kernel, pairs);
  return true;
}
