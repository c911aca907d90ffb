// Resolves what a file declares outside its kernels' bodies: types, functions and derived kernels.
#include "gen/front/checker.h"

static bool find_builtin_dtype(const char *name, CkgenDtype *dtype) {
  for (*dtype = CKGEN_F16; *dtype <= CKGEN_I64; ++*dtype)
    if (same_name(name, ckgen_dtype(*dtype)->name)) return true;
  return false;
}

static const char *defined_value(const Unit *unit, const char *name) {
  const char *value = NULL;
  FOR_EACH (CkgenDefine, define, unit->defines)
    if (same_name(define.name, name)) value = define.value;
  return value;
}

// A derived kernel's choice beats a define, which beats the declaration.
static bool find_declared_dtype(const Checker *checker, const char *name, CkgenDtype *dtype) {
  const File *file = checker->unit->file;
  for (int steps = 0;; steps++) {
    const TypeSyntax *type = map_get_name(&file->types_by_name, name);
    if (!type) return find_builtin_dtype(name, dtype);
    const CkgenDtypeInfo *replaced = map_get_name(&checker->types, name);
    if (replaced) return find_builtin_dtype(replaced->name, dtype);
    const char *value = defined_value(checker->unit, name);
    if (value && !find_builtin_dtype(value, dtype))
      fail(checker->arena, CKGEN_FAULT_OPTION,
           "'%s' is a type, so it can be f16, bf16, f32, f64, i8, u8, i32 or i64, not '%s'", name, value);
    if (value || (same_name(type->dtype->text, name) && find_builtin_dtype(name, dtype))) return true;
    if (steps > file->types.count) fail_at(checker->arena, type->name->span, "type '%s' is defined by itself", name);
    if (steps > MAX_NESTING)
      fail_at(checker->arena, type->name->span, "types are nested more than %d deep, which is the limit", MAX_NESTING);
    name = type->dtype->text;
  }
}

bool find_dtype(const Checker *checker, const char *name, CkgenDtype *dtype) {
  if (!find_declared_dtype(checker, name, dtype)) return false;
  if (checker->unit->is_wide && ckgen_dtype(*dtype)->real) *dtype = CKGEN_F64;
  return true;
}

CkgenDtype resolve_dtype(const Checker *checker, const Token *name) {
  CkgenDtype dtype;
  if (find_dtype(checker, name->text, &dtype)) return dtype;
  fail_with_idiom(checker->arena, name, "unknown type");
  Strings names = {0};
  FOR_EACH (const TypeSyntax *, type, checker->unit->file->types) PUSH(checker->arena, names, type->name->text);
  for (dtype = CKGEN_F16; dtype <= CKGEN_I64; dtype++) PUSH(checker->arena, names, ckgen_dtype(dtype)->name);
  // Another width or kind of number is no misspelling.
  const bool sized = (name->text[0] == 'i' || name->text[0] == 'u') && name->text[1] >= '1' && name->text[1] <= '9';
  const char *hint = sized ? "" : suggestion(checker->arena, name->text, names);
  fail_at(checker->arena, name->span, "unknown type '%s'%s", name->text,
          *hint ? hint : "; the types are f16, bf16, f32, f64, i8, u8, i32 and i64");
}

// Types are checked where a function is called, since it takes integers or reals. Its names are checked here.
static void check_function_names(const Checker *checker, const FunctionSyntax *function) {
  Arena *arena = checker->arena;
  Strings names = {0};
  if (function->parameters.count > MAX_NESTING)
    fail_at(arena, function->name->span, "'%s' has more than %d arguments, which is the limit", function->name->text,
            MAX_NESTING);
  FOR_EACH (const Token *, parameter, function->parameters) {
    if (has_string(names, parameter->text))
      fail_at(arena, parameter->span, "'%s' has two arguments called '%s'", function->name->text, parameter->text);
    PUSH(arena, names, parameter->text);
  }
  FOR_EACH (Node, node, function->body) {
    const char *name = node.token->text;
    if (node.kind == NODE_CALL) check_call(checker, checker->unit->file, &node);
    if (node.kind == NODE_REDUCE) names.count -= node.count;
    if (node.kind == NODE_READ || node.kind == NODE_GUARDED_READ)
      fail_at(arena, node.span, "a function works on scalars, so '%s' cannot have subscripts; pass the element instead",
              name);
    if (node.kind == NODE_NAME && !has_string(names, name) && !same_name(name, "inf") && !same_name(name, "pi")) {
      const char *hint = suggestion(arena, name, names);
      fail_at(arena, node.span, "unknown name '%s'%s", name, *hint ? hint : "; a function sees only its arguments");
    }
    if (node.kind != NODE_BIND) continue;
    if (has_string(names, name)) fail_at(arena, node.token->span, "index '%s' reuses a name that is in scope", name);
    if (!node.count) fail_at(arena, node.span, "index '%s' needs an extent here, as in '%s < 4'", name, name);
    if (names.count > 2 * MAX_NESTING)
      fail_at(arena, node.span, "indices are nested more than %d deep, which is the limit", MAX_NESTING);
    PUSH(arena, names, name);
  }
}

static void refuse_recursion(Arena *arena, const File *file) {
  typedef struct {
    const FunctionSyntax *function;
    int next;
  } Visit;
  Map entered = {0}, left = {0};
  VECTOR(Visit) path = {0};
  FOR_EACH (const FunctionSyntax *, root, file->functions) {
    if (!map_get(&entered, root)) PUSH(arena, path, (Visit){root, 0});
    while (path.count) {
      const FunctionSyntax *caller = LAST(path).function;
      if (!LAST(path).next) map_put(arena, &entered, caller, caller);
      if (LAST(path).next == caller->body.count) {
        map_put(arena, &left, POP(path).function, caller);
        continue;
      }
      const Node *node = &caller->body.items[LAST(path).next++];
      const FunctionSyntax *callee = map_get_name(&file->functions_by_name, node->token->text);
      if (node->kind != NODE_CALL || !callee || map_get(&left, callee)) continue;
      if (map_get(&entered, callee))
        fail_at(arena, node->token->span, "'%s' calls itself%s; a function cannot recurse", callee->name->text,
                callee == caller ? "" : format(arena, " through '%s'", caller->name->text));
      PUSH(arena, path, (Visit){callee, 0});
    }
  }
}

void check_declarations(Arena *arena, const Unit *unit) {
  const Checker checker = {.arena = arena, .unit = unit};
  FOR_EACH (const TypeSyntax *, type, unit->file->types) resolve_dtype(&checker, type->dtype);
  FOR_EACH (const TypeSyntax *, type, unit->file->types) resolve_dtype(&checker, type->name);
  FOR_EACH (const FunctionSyntax *, function, unit->file->functions) check_function_names(&checker, function);
  refuse_recursion(arena, unit->file);
}

static const KernelSyntax *find_origin(Arena *arena, const File *file, const Token *name) {
  const KernelSyntax *origin = map_get_name(&file->kernels_by_name, name->text);
  if (origin) return origin;
  Strings names = {0};
  FOR_EACH (const KernelSyntax *, kernel, file->kernels) PUSH(arena, names, kernel->name->text);
  fail_at(arena, name->span, "unknown kernel '%s'%s", name->text, suggestion(arena, name->text, names));
}

static void replace_types(const Checker *outer, const KernelSyntax *derived, Map *types) {
  Arena *arena = outer->arena;
  const File *file = outer->unit->file;
  Map here = {0};
  FOR_EACH (TypeSyntax, type, derived->types) {
    const char *name = type.name->text;
    if (!map_get_name(&file->types_by_name, name)) {
      Strings names = {0};
      FOR_EACH (const TypeSyntax *, declared, file->types) PUSH(arena, names, declared->name->text);
      fail_at(arena, type.name->span, "this file declares no type '%s' to replace%s", name,
              suggestion(arena, name, names));
    }
    if (map_get_name(&here, name)) fail_at(arena, type.name->span, "type '%s' is replaced twice", name);
    map_put_name(arena, &here, name, ckgen_dtype(resolve_dtype(outer, type.dtype)));
  }
  FOR_EACH (TypeSyntax, type, derived->types)
    if (!map_get_name(types, type.name->text))
      map_put_name(arena, types, type.name->text, map_get_name(&here, type.name->text));
}

// Follows `*syntax` to the kernel that has the body, and gives the types that are replaced on the way, and the
// gradients that are taken.
const Map *type_overrides(Arena *arena, const Unit *unit, const KernelSyntax **syntax, Gradients *gradients) {
  Checker *checker = NEW(arena, Checker);
  *checker = (Checker){.arena = arena, .unit = unit};
  const Token *name = (*syntax)->name;
  for (int steps = 0; (*syntax)->origin; steps++) {
    if (steps > unit->file->kernels.count) fail_at(arena, name->span, "kernel '%s' is defined by itself", name->text);
    if (steps > MAX_NESTING)
      fail_at(arena, name->span, "derived kernels are nested more than %d deep, which is the limit", MAX_NESTING);
    if ((*syntax)->differentiated.count) PUSH(arena, *gradients, *syntax);
    replace_types(checker, *syntax, &checker->types);
    *syntax = find_origin(arena, unit->file, (*syntax)->origin);
  }
  return &checker->types;
}
