// Checks what a file declares outside its kernels' bodies, and follows derived kernels to those that have one.
#include "gen/front/checker.h"

void **resolved_place(const Checker *checker, const void *syntax) {
  const void *key[] = {syntax, checker->types, checker->kernel && checker->kernel->real == TYPE_F32 ? syntax : NULL};
  return map_place(checker->arena, &checker->progress->resolved, key, sizeof key);
}

Checker check_apart(const Checker *checker, const Declaration *declaration) {
  Arena *arena = checker->arena;
  const int depth = checker->syntax ? 0 : checker->depth + 1;
  if (depth > MAX_CALL_DEPTH)
    fail_at(arena, declaration->name->span, "'%s' depends on itself, or on declarations more than %d deep",
            declaration->name->text, MAX_CALL_DEPTH);
  Pool *pool = NEW(arena, Pool);
  Kernel *kernel = NEW(arena, Kernel);
  pool->arena = arena;
  *kernel = (Kernel){.name = declaration->name->text, .pool = pool, .real = TYPE_F64};
  return (Checker){.arena = arena,
                   .pool = pool,
                   .unit = checker->unit,
                   .file = declaration->file,
                   .types = checker->types,
                   .progress = checker->progress,
                   .depth = depth,
                   .kernel = kernel};
}

// Functions and constants ---------------------------------------------------------------------------------------------

// The function or constant that a node names, or NULL. `locals` hide constants.
static const FunctionSyntax *find_used(Arena *arena, const File *file, const Node *node, Strings locals) {
  if (node->kind == NODE_CALL) return find_declaration(arena, file, SPACE_FUNCTION, node->token);
  if ((node->kind != NODE_NAME && node->kind != NODE_READ) || has_string(locals, node->token->text)) return NULL;
  return find_declaration(arena, file, SPACE_CONSTANT, node->token);
}

static _Noreturn void fail_unknown_local(Arena *arena, const FunctionSyntax *function, const Node *node,
                                         Strings names) {
  list_declarations(arena, function->is.file, SPACE_CONSTANT, &names);
  const char *hint = suggestion(arena, node->token->text, names);
  fail_at(arena, node->token->span, "unknown name '%s'%s", node->token->text,
          *hint                        ? hint
          : function->parameters.count ? "; a function sees only its arguments and constants"
                                       : "; a constant sees only other constants");
}

typedef struct {
  const FunctionSyntax *function;
  Span span;
} Use;

typedef VECTOR(Use) Uses;

// Types are checked where a function is called, since it takes integers, reals or tensors. Its names are checked here.
static Uses check_names(const Checker *checker, const FunctionSyntax *function) {
  Arena *arena = checker->arena;
  const Token *own = function->is.name;
  Strings names = {0};
  Uses uses = {0};
  if (function->parameters.count > MAX_NESTING)
    fail_at(arena, own->span, "'%s' has more than %d arguments, which is the limit", own->text, MAX_NESTING);
  FOR_EACH (const Token *, parameter, function->parameters) {
    if (has_string(names, parameter->text))
      fail_at(arena, parameter->span, "'%s' has two arguments called '%s'", own->text, parameter->text);
    PUSH(arena, names, parameter->text);
  }
  FOR_EACH (Node, node, function->body) {
    const char *name = node.token->text;
    const FunctionSyntax *used = find_used(arena, function->is.file, &node, names);
    if (used) PUSH(arena, uses, (Use){used, node.token->span});
    if (node.kind == NODE_CALL) check_call(checker, function->is.file, &node);
    if (node.kind == NODE_REDUCE) names.count -= node.count;
    const bool is_builtin = node.kind == NODE_NAME && (same_name(name, "inf") || same_name(name, "pi"));
    if ((node.kind == NODE_NAME || node.kind == NODE_READ) && !used && !has_string(names, name) && !is_builtin)
      fail_unknown_local(arena, function, &node, names);
    if (node.kind != NODE_BIND) continue;
    if (has_string(names, name)) fail_at(arena, node.token->span, "index '%s' reuses a name that is in scope", name);
    if (names.count > 2 * MAX_NESTING)
      fail_at(arena, node.span, "indices are nested more than %d deep, which is the limit", MAX_NESTING);
    PUSH(arena, names, name);
  }
  return uses;
}

// A file cannot import itself, so a cycle stays within one.
static void check_functions(const Checker *checker, const File *file) {
  typedef struct {
    const FunctionSyntax *function;
    Uses uses;
    int next;
  } Visit;
  Arena *arena = checker->arena;
  Map entered = {0}, left = {0};
  VECTOR(Visit) path = {0};
  FOR_EACH (const FunctionSyntax *, root, file->functions) {
    if (!map_get(&entered, root)) PUSH(arena, path, (Visit){root, check_names(checker, root), 0});
    while (path.count) {
      const FunctionSyntax *caller = LAST(path).function;
      if (!LAST(path).next) map_put(arena, &entered, caller, caller);
      if (LAST(path).next == LAST(path).uses.count) {
        map_put(arena, &left, POP(path).function, caller);
        continue;
      }
      const Use use = LAST(path).uses.items[LAST(path).next++];
      if (use.function->is.file != file || map_get(&left, use.function)) continue;
      if (map_get(&entered, use.function))
        fail_at(arena, use.span,
                use.function->parameters.count ? "'%s' calls itself%s; a function cannot recurse"
                                               : "'%s' is defined by itself%s",
                use.function->is.name->text,
                use.function == caller ? "" : format(arena, " through '%s'", caller->is.name->text));
      PUSH(arena, path, (Visit){use.function, check_names(checker, use.function), 0});
    }
  }
}

static void check_constants(const Checker *checker, const File *file) {
  Checker apart = {0};
  FOR_EACH (const FunctionSyntax *, constant, file->functions) {
    if (constant->parameters.count) continue;
    if (!apart.arena) apart = check_apart(checker, &constant->is);
    *checker->progress = (Progress){.name = constant->is.name->text, .resolved = checker->progress->resolved};
    if (constant->table)
      find_table(&apart, constant);
    else
      check_static(&apart, constant->body, "a constant");
  }
}

void check_declarations(Arena *arena, const Unit *unit) {
  Checker checker = {.arena = arena, .unit = unit, .progress = NEW(arena, Progress)};
  FOR_EACH (const File *, file, unit->file->visible) {
    checker.file = file;
    check_functions(&checker, file);
  }
  FOR_EACH (const File *, file, unit->file->visible) {
    FOR_EACH (const TypeSyntax *, type, file->types) {
      *checker.progress = (Progress){.name = type->is.name->text, .resolved = checker.progress->resolved};
      resolve_type(&checker, file, type->is.name);
      if (type->dtype) resolve_type(&checker, file, type->dtype);
    }
    check_constants(&checker, file);
  }
}

// Derived kernels -----------------------------------------------------------------------------------------------------

static const KernelSyntax *find_origin(Arena *arena, const KernelSyntax *derived) {
  const Token *name = derived->origin;
  const KernelSyntax *origin = find_declaration(arena, derived->is.file, SPACE_KERNEL, name);
  if (origin) return origin;
  Strings names = {0};
  list_declarations(arena, derived->is.file, SPACE_KERNEL, &names);
  fail_at(arena, name->span, "unknown kernel '%s'%s", name->text, suggestion(arena, name->text, names));
}

static void require_replaceable(Arena *arena, const File *file, const Token *name) {
  FOR_EACH (const File *, seen, file->visible) {
    const TypeSyntax *type = map_get_name(&seen->names[SPACE_TYPE], name->text);
    if (type && type->dtype) return;
  }
  Strings names = {0};
  list_declarations(arena, file, SPACE_TYPE, &names);
  fail_at(arena, name->span, "this file declares no type '%s' to replace%s", name->text,
          suggestion(arena, name->text, names));
}

static void replace_types(const Checker *outer, const KernelSyntax *derived, Replacements *replacements) {
  Arena *arena = outer->arena;
  Replacements here = {0};
  FOR_EACH (TypeSyntax, type, derived->types) {
    const Token *name = type.is.name;
    require_replaceable(arena, derived->is.file, name);
    if (map_get_name(&here.types, name->text)) fail_at(arena, name->span, "type '%s' is replaced twice", name->text);
    // What is resolved is remembered by the replacements that hold, so these must not change meanwhile.
    Checker checker = *outer;
    checker.progress = &(Progress){.name = outer->progress->name};
    checker.types = replacements;
    replace_type(arena, &here, name->text, resolve_type(&checker, derived->is.file, type.dtype));
  }
  FOR_EACH (TypeSyntax, type, derived->types)
    if (!map_get_name(&replacements->types, type.is.name->text))
      map_put_name(arena, &replacements->types, type.is.name->text, map_get_name(&here.types, type.is.name->text));
}

const Replacements *follow_origins(const Checker *checker, const KernelSyntax **syntax, Derivations *derivations) {
  Arena *arena = checker->arena;
  Replacements *replacements = NEW(arena, Replacements);
  replacements->outer = checker->types;
  const Token *name = (*syntax)->is.name;
  Map seen = {0};
  for (; (*syntax)->origin; *syntax = find_origin(arena, *syntax)) {
    if (map_get(&seen, *syntax)) fail_at(arena, name->span, "kernel '%s' is defined by itself", name->text);
    if (seen.count > MAX_NESTING)
      fail_at(arena, name->span, "derived kernels are nested more than %d deep, which is the limit", MAX_NESTING);
    map_put(arena, &seen, *syntax, *syntax);
    if ((*syntax)->chosen.count) PUSH(arena, *derivations, *syntax);
    replace_types(checker, *syntax, replacements);
  }
  return replacements->types.count ? replacements : checker->types;
}
