// Resolves the name of a type to a number's type or to a record.
#include "gen/front/checker.h"

enum { MAX_RECORD_BYTES = 1 << 20 };

static bool find_builtin_dtype(const char *name, CkgenDtype *dtype) {
  for (*dtype = 0; (int)*dtype < CKGEN_DTYPE_COUNT; ++*dtype)
    if (same_name(name, ckgen_dtype(*dtype)->name)) return true;
  return false;
}

static const char BUILTIN_TYPES[] = "f16, bf16, f32, f64, i8, u8, i16, u16, i32, u32, i64";

const char *defined_value(const Unit *unit, const char *name) {
  const char *value = NULL;
  FOR_EACH (CkgenDefine, define, unit->defines)
    if (same_name(define.name, name)) value = define.value;
  return value;
}

const char *type_spelling(ElementType type) { return type.record ? type.record->name : ckgen_dtype(type.dtype)->name; }

void replace_type(Arena *arena, Replacements *replacements, const char *name, ElementType type) {
  ElementType *kept = NEW(arena, ElementType);
  *kept = type;
  map_put_name(arena, &replacements->types, name, kept);
}

// Records -------------------------------------------------------------------------------------------------------------

static ElementType resolve_as_written(const Checker *checker, const File *file, const Token *name);

static CkgenDtype require_dtype(const Checker *checker, ElementType type, const Token *name) {
  if (type.record)
    fail_at(checker->arena, name->span, "'%s' is a record, but a number's type is needed here", name->text);
  return type.dtype;
}

int aligned_bytes(const CkgenRecord *record, const CkgenField *field) {
  const int64_t places = ckgen_dtype(field->dtype)->bytes | field->offset | record->bytes;
  return (int)(places & -places);
}

static ElementType resolve_record(const Checker *checker, const TypeSyntax *syntax) {
  Arena *arena = checker->arena;
  CkgenRecord *record = *resolved_place(checker, syntax);
  if (record) return (ElementType){.dtype = CKGEN_U8, .record = record};
  Checker apart = check_apart(checker, &syntax->is);
  CkgenField *fields = NEW_ARRAY(arena, CkgenField, syntax->fields.count);
  *(record = NEW(arena, CkgenRecord)) = (CkgenRecord){syntax->is.name->text, fields, syntax->fields.count, 0, 1};
  Map names = {0};
  FOR_EACH (ArraySyntax, array, syntax->fields) {
    if (map_get_name(&names, array.name->text))
      fail_at(arena, array.name->span, "'%s' has two fields called '%s'", record->name, array.name->text);
    map_put_name(arena, &names, array.name->text, array.name);
    CkgenField *field = &fields[array_at];
    *field = (CkgenField){.name = array.name->text, .rank = array.dimensions.count, .offset = record->bytes};
    field->dtype = require_dtype(checker, resolve_as_written(&apart, apart.file, array.dtype), array.dtype);
    field->elements = check_shape(&apart, &array, field->dimensions);
    record->bytes += field->elements * ckgen_dtype(field->dtype)->bytes;
    if (record->bytes > MAX_RECORD_BYTES)
      fail_at(arena, array.name->span, "record '%s' is larger than 1 MiB, which is the limit", record->name);
  }
  for (int at = 0; at < record->field_count; at++)
    record->alignment = (int)greater(record->alignment, aligned_bytes(record, &fields[at]));
  *resolved_place(checker, syntax) = record;
  return (ElementType){.dtype = CKGEN_U8, .record = record};
}

// Two copies of a file may be imported, so records are told apart by their fields.
bool same_record(const CkgenRecord *a, const CkgenRecord *b) {
  if (!a || !b) return a == b;
  bool same = a->field_count == b->field_count;
  for (const CkgenField *x = a->fields, *y = b->fields; same && x < a->fields + a->field_count; x++, y++) {
    same = same_name(x->name, y->name) && x->dtype == y->dtype && x->rank == y->rank;
    for (int at = 0; same && at < x->rank; at++) same = x->dimensions[at] == y->dimensions[at];
  }
  return same;
}

// Names ---------------------------------------------------------------------------------------------------------------

static ElementType resolve_define(const Checker *checker, const TypeSyntax *type, const char *value) {
  ElementType result = {0};
  if (find_builtin_dtype(value, &result.dtype)) return result;
  const Token name = {.text = value, .span = type->is.name->span};
  const TypeSyntax *record = find_declaration(checker->arena, checker->unit->file, SPACE_TYPE, &name);
  if (!record || record->dtype)
    fail(checker->arena, CKGEN_FAULT_OPTION, "'%s' is a type, so it can be %s, bool or a record, not '%s'",
         type->is.name->text, BUILTIN_TYPES, value);
  return resolve_record(checker, record);
}

static _Noreturn void fail_unknown_type(const Checker *checker, const File *file, const Token *name) {
  Arena *arena = checker->arena;
  fail_with_idiom(arena, name, "unknown type");
  Strings names = {0};
  list_declarations(arena, file, SPACE_TYPE, &names);
  for (int dtype = 0; dtype < CKGEN_DTYPE_COUNT; dtype++) PUSH(arena, names, ckgen_dtype((CkgenDtype)dtype)->name);
  // Another width or kind of number is no misspelling.
  const bool sized = (name->text[0] == 'i' || name->text[0] == 'u') && name->text[1] >= '1' && name->text[1] <= '9';
  const char *hint = sized ? "" : suggest_declaration(arena, name->text, names);
  fail_at(arena, name->span, "unknown type '%s'%s", name->text,
          *hint ? hint : format(arena, "; the types are %s and bool", BUILTIN_TYPES));
}

// A derived kernel's choice beats a define, which beats the declaration.
static ElementType resolve_as_written(const Checker *checker, const File *file, const Token *name) {
  Arena *arena = checker->arena;
  const TypeSyntax *first = NULL;
  ElementType result = {0};
  for (int steps = 0;; steps++) {
    const TypeSyntax *type = find_declaration(arena, file, SPACE_TYPE, name);
    if (!type && !find_builtin_dtype(name->text, &result.dtype)) fail_unknown_type(checker, file, name);
    if (!type) return result;
    if (!type->dtype) return resolve_record(checker, type);
    for (const Replacements *replacements = checker->types; replacements; replacements = replacements->outer)
      if (map_get_name(&replacements->types, name->text))
        return *(ElementType *)map_get_name(&replacements->types, name->text);
    const char *value = defined_value(checker->unit, name->text);
    if (value) return resolve_define(checker, type, value);
    result.name = name->text;
    if (same_name(type->dtype->text, name->text) && find_builtin_dtype(name->text, &result.dtype)) return result;
    if (type == first) fail_at(arena, type->is.name->span, "type '%s' is defined by itself", name->text);
    if (steps > MAX_NESTING)
      fail_at(arena, type->is.name->span, "types are nested more than %d deep, which is the limit", MAX_NESTING);
    if (!first) first = type;
    name = type->dtype;
    file = type->is.file;
  }
}

bool is_type(const Checker *checker, const File *file, const Token *name) {
  CkgenDtype dtype;
  return file != checker->unit->prelude &&
         (find_declaration(checker->arena, file, SPACE_TYPE, name) || find_builtin_dtype(name->text, &dtype));
}

ElementType resolve_type(const Checker *checker, const File *file, const Token *name) {
  ElementType type = resolve_as_written(checker, file, name);
  if (checker->unit->is_wide && ckgen_dtype(type.dtype)->real) type.dtype = CKGEN_F64;
  return type;
}

CkgenDtype resolve_dtype(const Checker *checker, const File *file, const Token *name) {
  return require_dtype(checker, resolve_type(checker, file, name), name);
}

// A `type` that a callee's parameter has becomes the record that it is given.
const Replacements *follow_arguments(const Checker *checker, const KernelSyntax *callee, const Replacements *types,
                                     Operands arguments) {
  Replacements *own = NEW(checker->arena, Replacements);
  int next = 0;
  FOR_EACH (ParameterSyntax, parameter, callee->parameters) {
    if (parameter.direction == CKGEN_OUT || next == arguments.count) continue;
    const Part *part = arguments.items[next++].part;
    const Token *name = parameter.array.dtype;
    const TypeSyntax *type = find_declaration(checker->arena, callee->is.file, SPACE_TYPE, name);
    if (part && part->symbol->record && type && type->dtype && !map_get_name(&own->types, name->text))
      replace_type(checker->arena, own, name->text, (ElementType){.dtype = CKGEN_U8, .record = part->symbol->record});
  }
  own->outer = types;
  return own->types.count ? own : types;
}
