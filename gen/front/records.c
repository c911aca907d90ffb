// Records are a matter of the front end. While a kernel is checked, each field is a tensor of its own. In the end its
// accesses go to a view of the records' bytes in the field's type; or, if it is not aligned for that, in smaller
// pieces.
#include "gen/front/checker.h"
#include "gen/ir/words.h"

void declare_fields(Checker *checker, Symbol *symbol, const CkgenRecord *record) {
  symbol->record = record;
  symbol->fields = NEW_ARRAY(checker->arena, Symbol, record->field_count);
  for (int at = 0; at < record->field_count; at++) {
    if (symbol->tensor->rank + greater(record->fields[at].rank, 1) > CKGEN_MAX_RANK)
      fail_at(checker->arena, symbol->name->span, "with its fields, '%s' has a rank above %d, which is the limit",
              symbol->name->text, CKGEN_MAX_RANK);
    symbol->fields[at] =
        (Symbol){.name = symbol->name, .role = symbol->role, .field = &record->fields[at], .step_dimension = -1};
  }
}

void add_field_views(Checker *checker, Symbol *symbol) {
  for (Symbol *own = symbol->fields; own < symbol->fields + symbol->record->field_count; own++) {
    Tensor *view = own->tensor = NEW(checker->arena, Tensor);
    *view = *symbol->tensor;
    view->is_view = true;
    view->packed = false;
    view->owner = symbol->tensor->id;
    view->field = own->field;
    view->id = checker->kernel->tensors.count;
    type_elements(checker, view, own->field->dtype);
    for (int at = 0; at < own->field->rank; at++)
      view->dimensions[view->rank++] = expr_integer(checker->pool, own->field->dimensions[at]);
    PUSH(checker->arena, checker->kernel->tensors, view);
  }
}

Symbol *find_field(const Checker *checker, const Part *part, const Token *name) {
  Arena *arena = checker->arena;
  const Symbol *symbol = part->symbol;
  if (!symbol->record)
    fail_at(arena, name->span, "'%s' holds numbers, not records, so it has no field '%s'", symbol->name->text,
            name->text);
  check_rank(checker, name->span, symbol, part->count);
  Strings names = {0};
  for (int at = 0; at < symbol->record->field_count; at++)
    if (same_name(symbol->record->fields[at].name, name->text)) return &symbol->fields[at];
  for (int at = 0; at < symbol->record->field_count; at++) PUSH(arena, names, symbol->record->fields[at].name);
  const char *hint = suggestion(arena, name->text, names);
  fail_at(arena, name->span, "record '%s' has no field '%s'%s", symbol->record->name, name->text,
          *hint ? hint : format(arena, "; it has %s", join(arena, names, ", ")));
}

// Bits ----------------------------------------------------------------------------------------------------------------

// Of a value that the type holds exactly.
static const Expr *to_bits(Pool *pool, CkgenDtype dtype, const Expr *value) {
  if (!ckgen_dtype(dtype)->real) return value;
  const Op op = dtype == CKGEN_F16 ? OP_F16_BITS : dtype == CKGEN_F64 ? OP_F64_BITS : OP_F32_BITS;
  return expr_with_integer(pool, OP_SHIFT_RIGHT, expr_convert(pool, op, TYPE_I64, value), dtype == CKGEN_BF16 ? 16 : 0);
}

// Views ---------------------------------------------------------------------------------------------------------------

typedef struct {
  Kernel *kernel;
  Pool *pool;
  Map views;   // by owner and type
  Map bytes;   // by bool parameter: the same as u8
  Map waiting; // by field that is stored in pieces: the temporary that has it until the end
} Layout;

// The caller's strides count bytes, and may be odd.
static int piece_bytes(const Layout *layout, const Tensor *field) {
  const Kernel *kernel = layout->kernel;
  return kernel->tensors.items[field->owner]->strided
             ? 1
             : aligned_bytes(kernel->records.items[field->owner], field->field);
}

static int count_pieces(const Layout *layout, const Tensor *field) {
  return ckgen_dtype(field->dtype)->bytes / piece_bytes(layout, field);
}

static const Tensor *view_of(Layout *layout, const Tensor *field) {
  const int bytes = piece_bytes(layout, field);
  const bool is_whole = count_pieces(layout, field) == 1 && field->dtype != CKGEN_BOOL;
  const CkgenDtype dtype = is_whole ? field->dtype : bytes == 1 ? CKGEN_U8 : bytes == 2 ? CKGEN_U16 : CKGEN_U32;
  void **place = map_place(layout->pool->arena, &layout->views, (int[]){field->owner, (int)dtype}, 2 * sizeof(int));
  if (*place) return *place;
  Tensor *view = *place = NEW(layout->pool->arena, Tensor);
  *view = *layout->kernel->tensors.items[field->owner];
  view->name = format(layout->pool->arena, "%s_%s", view->name, ckgen_dtype(dtype)->name);
  view->id = layout->kernel->tensors.count;
  view->is_view = true;
  view->packed = false;
  view->owner = field->owner;
  view->dtype = dtype;
  view->type = is_whole ? field->type : TYPE_I64;
  view->range = (Range){ckgen_dtype(dtype)->lowest, ckgen_dtype(dtype)->highest};
  view->dimensions[view->rank - 1] =
      expr_with_integer(layout->pool, OP_FLOOR_DIVIDE, view->dimensions[view->rank - 1], bytes);
  PUSH(layout->pool->arena, layout->kernel->tensors, view);
  return view;
}

// Turns a field's subscripts into those of one piece in its view.
static void locate(const Layout *layout, const Tensor *field, int piece, const Expr **subscripts) {
  Pool *pool = layout->pool;
  const int outer = field->rank - field->field->rank;
  const Expr *place = expr_integer(pool, 0);
  for (int at = outer; at < field->rank; at++)
    place = expr_binary(pool, OP_ADD, expr_binary(pool, OP_MULTIPLY, place, field->dimensions[at]), subscripts[at]);
  subscripts[outer] =
      expr_with_integer(pool, OP_ADD, expr_with_integer(pool, OP_MULTIPLY, place, count_pieces(layout, field)),
                        field->field->offset / piece_bytes(layout, field) + piece);
}

static const Expr *read_field(Layout *layout, const Tensor *field, const Expr *guard, const Expr *const *subscripts) {
  Pool *pool = layout->pool;
  const int count = count_pieces(layout, field);
  const Expr *bits = NULL;
  for (int piece = 0; piece < count; piece++) {
    const Expr *own[CKGEN_MAX_RANK];
    for (int at = 0; at < field->rank; at++) own[at] = subscripts[at];
    locate(layout, field, piece, own);
    const Expr *read = expr_read(pool, view_of(layout, field), guard, own);
    bits = !piece ? read
                  : expr_binary(
                        pool, OP_BIT_OR, bits,
                        expr_with_integer(pool, OP_SHIFT_LEFT, read, INT64_C(8) * piece * piece_bytes(layout, field)));
  }
  return count > 1 ? element_from_bits(pool, field, bits) : bits;
}

static const Expr *lay_out_read(void *data, const Expr *old, const Expr *const *operands) {
  Layout *layout = data;
  const Tensor *tensor = old->head.tensor;
  if (!tensor || (!tensor->field && tensor->dtype != CKGEN_BOOL)) return NULL;
  const Tensor *waiting = map_get(&layout->waiting, tensor);
  if (waiting) return expr_read(layout->pool, waiting, operands[0], operands + 1);
  const Expr *value = tensor->field
                          ? read_field(layout, tensor, operands[0], operands + 1)
                          : expr_read(layout->pool, map_get(&layout->bytes, tensor), operands[0], operands + 1);
  if (tensor->field)
    expr_suggest_name(value, format(layout->pool->arena, "%s_%s", tensor->name, tensor->field->name), true);
  return tensor->dtype == CKGEN_BOOL ? expr_with_integer(layout->pool, OP_MIN, value, 1) : value;
}

// A subscript that is outside the field must not reach another.
static void store_to_view(Layout *layout, Stage *stage, int piece) {
  Pool *pool = layout->pool;
  const Tensor *field = stage->target;
  const int outer = field->rank - field->field->rank;
  Tensor inner = {.rank = field->field->rank};
  for (int at = 0; at < inner.rank; at++) inner.dimensions[at] = field->dimensions[outer + at];
  const Expr *inside = is_true(stage->guard) ? stage->guard : expr_inside(pool, &inner, stage->subscripts + outer);
  locate(layout, field, piece, stage->subscripts);
  stage->subscripts[outer] = expr_select(pool, inside, stage->subscripts[outer], expr_integer(pool, -1));
  stage->target = view_of(layout, field);
}

// Stages --------------------------------------------------------------------------------------------------------------

static Stage *add_copy(const Layout *layout, const Tensor *target, const Stage *like) {
  Pool *pool = layout->pool;
  Stage *stage = new_stage(pool, target, shape_of_target(pool, &(Stage){.target = target}), NULL, NULL);
  stage->texts = like->texts;
  PUSH(pool->arena, layout->kernel->stages, stage);
  return stage;
}

static void begin_waiting(Layout *layout, const Stage *first) {
  const Tensor *field = first->target;
  Pool *pool = layout->pool;
  Tensor *waiting = add_temporary(layout->kernel, format(pool->arena, "%s_%s", field->name, field->field->name),
                                  field->role == ROLE_OUT ? ROLE_LET : ROLE_CARRY, field->type, (Indices){0});
  waiting->is_revised = field->role != ROLE_OUT;
  for (; waiting->rank < field->rank; waiting->rank++)
    waiting->dimensions[waiting->rank] = field->dimensions[waiting->rank];
  map_put(pool->arena, &layout->waiting, field, waiting);
  if (layout->kernel->parameters.items[field->owner].direction != CKGEN_INOUT) return;
  Stage *copy = add_copy(layout, waiting, first);
  copy->body = read_field(layout, field, copy->guard, copy->subscripts);
}

static void end_waiting(Layout *layout, const Stage *first) {
  Pool *pool = layout->pool;
  const Tensor *field = first->target;
  const int bits = 8 * piece_bytes(layout, field);
  for (int piece = 0; piece < count_pieces(layout, field); piece++) {
    Stage *stage = add_copy(layout, field, first);
    const Expr *all = to_bits(pool, field->dtype, read_in_full(pool, map_get(&layout->waiting, field), stage->axes));
    stage->body =
        expr_with_integer(pool, OP_BIT_AND, expr_with_integer(pool, OP_SHIFT_RIGHT, all, (int64_t)piece * bits),
                          (INT64_C(1) << bits) - 1);
    store_to_view(layout, stage, piece);
  }
}

static void lay_out_stage(Layout *layout, Rewriter *rewriter, const Stage *old) {
  Arena *arena = layout->pool->arena;
  Stage *stage = NEW(arena, Stage);
  *stage = *old;
  const Tensor *target = old->target, *waiting = map_get(&layout->waiting, target);
  const Exprs nodes = stage_nodes(arena, old);
  FOR_EACH (const Index *, axis, stage->axes) ((Index *)axis)->extent = rewrite(rewriter, axis->extent);
  rewrite_stage(rewriter, stage);
  FOR_EACH (const Expr *, node, nodes)
    if (op_of(node) == OP_REDUCE) ((Index *)node->head.index)->extent = rewrite(rewriter, node->operands[1]);
  if (waiting) {
    stage->target = waiting;
    add_rounded_store(layout->kernel, stage, target->dtype);
    return;
  }
  if (target->field)
    store_to_view(layout, stage, 0);
  else if (target->dtype == CKGEN_BOOL)
    stage->target = map_get(&layout->bytes, target);
  PUSH(arena, layout->kernel->stages, stage);
}

void lay_out_records(Kernel *kernel) {
  Arena *arena = kernel->pool->arena;
  Layout layout = {.kernel = kernel, .pool = kernel->pool};
  Tensors fields = {0};
  FOR_EACH (const Tensor *, tensor, kernel->tensors) {
    if (tensor->field) PUSH(arena, fields, tensor);
    if (tensor->field || tensor->dtype != CKGEN_BOOL) continue;
    Tensor *bytes = NEW(arena, Tensor);
    *bytes = *tensor;
    bytes->dtype = CKGEN_U8;
    bytes->range.high = UINT8_MAX;
    map_put(arena, &layout.bytes, tensor, kernel->tensors.items[tensor_at] = bytes);
  }
  if (!fields.count && !layout.bytes.count) return;

  const Stages stages = kernel->stages;
  Stages firsts = {0};
  kernel->stages = (Stages){0};
  FOR_EACH (Stage *, stage, stages) {
    if (!stage->target->field || count_pieces(&layout, stage->target) == 1 || map_get(&layout.waiting, stage->target))
      continue;
    begin_waiting(&layout, stage);
    PUSH(arena, firsts, stage);
  }
  Rewriter rewriter = {.pool = kernel->pool, .rule = lay_out_read, .data = &layout};
  FOR_EACH (const Stage *, stage, stages) lay_out_stage(&layout, &rewriter, stage);
  FOR_EACH (const Stage *, first, firsts) end_waiting(&layout, first);
  // A tensor keeps its place, so each field leaves one that nothing uses.
  FOR_EACH (const Tensor *, field, fields) {
    Tensor *unused = NEW(arena, Tensor);
    *unused = (Tensor){.name = field->name, .id = field->id, .role = ROLE_LET, .dtype = CKGEN_I64, .type = TYPE_I64};
    kernel->tensors.items[field->id] = unused;
  }
}
