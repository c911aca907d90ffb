// Prints loads, stores and the control of caches. No address is marked as in bounds, since an idle lane's may not be.
#include "gen/emit_llvm/printer.h"

enum { MOST_SPREAD_LANES = 16 * MOST_INTERLEAVED };

static const Value NOTHING = {"void", 1, NULL};

typedef struct {
  Value stored;  // the type of the elements in memory, with the access's lanes
  Value address; // of the first lane's element
  Value mask;    // it has no text if every lane takes part
} Transfer;

static Value pointer_to(Printer *printer, Value address, Value type) {
  return cast(printer, "bitcast", address, format(printer->arena, "%s*", type_text(printer, type)));
}

static Value advance(Printer *printer, Transfer transfer, Value elements) {
  const Value type = {transfer.address.element, elements.lanes, NULL};
  return emit(printer, type, "getelementptr %s, %s, %s", transfer.stored.element, typed(printer, transfer.address),
              typed(printer, elements));
}

static Value load_whole(Printer *printer, Value stored, Value address) {
  return emit(printer, stored, "load %s, %s, align 1", type_text(printer, stored),
              typed(printer, pointer_to(printer, address, stored)));
}

static void store_whole(Printer *printer, Value value, Value address) {
  statement(printer, "store %s, %s, align 1", typed(printer, value),
            typed(printer, pointer_to(printer, address, value)));
}

// A load if `value` has no text. `place` is a pointer to a vector, or a vector of pointers.
static Value move_masked(Printer *printer, Transfer transfer, Value place, Value value) {
  const bool spread = place.lanes > 1;
  const char *vector = mangled(printer, transfer.stored);
  const char *pointer = spread ? format(printer->arena, "v%dp0%s", place.lanes,
                                        mangled(printer, (Value){transfer.stored.element, 1, NULL}))
                               : format(printer->arena, "p0%s", vector);
  const char *name = format(printer->arena, "llvm.masked.%s.%s.%s",
                            value.text ? (spread ? "scatter" : "store")
                            : spread   ? "gather"
                                       : "load",
                            vector, pointer);
  const Value alignment = integer_like(printer, type_for(TYPE_I32, 1), 1),
              mask = transfer.mask.text ? transfer.mask : integer_like(printer, with_element(transfer.stored, "i1"), 1);
  if (value.text) return call(printer, NOTHING, name, (Value[]){value, place, alignment, mask}, 4);
  return call(printer, transfer.stored, name,
              (Value[]){place, alignment, mask, integer_like(printer, transfer.stored, 0)}, 4);
}

static Value move_whole(Printer *printer, Transfer transfer, Value value) {
  if (!value.text) return load_whole(printer, transfer.stored, transfer.address);
  store_whole(printer, value, transfer.address);
  return NOTHING;
}

// A scalar's guard seldom fails, and a branch that is foreseen keeps it out of the address's chain. Likewise, most
// steps that need a mask have all their lanes, which LLVM would otherwise take one by one.
static Value move_by_branches(Printer *printer, Transfer transfer, Value value) {
  const bool has_lanes = transfer.stored.lanes > 1;
  const Value is_whole =
      has_lanes ? compare_with(printer, "eq", bits_of_mask(printer, transfer.mask), -1) : transfer.mask;
  const Value slot = value.text ? NOTHING : stack_slot(printer, transfer.stored, 1);
  const char *arms[] = {new_label(printer), new_label(printer)}, *after = new_label(printer);
  statement(printer, "br %s, label %s, label %s", typed(printer, is_whole), arms[0], arms[1]);
  for (int arm = 0; arm < COUNT_OF(arms); arm++) {
    begin_block(printer, arms[arm]);
    const Value loaded =
        !arm        ? move_whole(printer, transfer, value)
        : has_lanes ? move_masked(printer, transfer, pointer_to(printer, transfer.address, transfer.stored), value)
                    : integer_like(printer, transfer.stored, 0);
    if (!value.text) store_slot(printer, slot, loaded);
    statement(printer, "br label %s", after);
  }
  begin_block(printer, after);
  return value.text ? NOTHING : load_slot(printer, transfer.stored, slot);
}

static Value move_adjacent(Printer *printer, Transfer transfer, Value value) {
  if (!transfer.mask.text) return move_whole(printer, transfer, value);
  if (transfer.stored.lanes == 1 || !printer->machine->masks_accesses)
    return move_by_branches(printer, transfer, value);
  return move_masked(printer, transfer, pointer_to(printer, transfer.address, transfer.stored), value);
}

// As one long vector, of which every `step`th lane takes part.
static Value move_interleaved(Printer *printer, Transfer transfer, int step, Value value) {
  const Value flags = with_element(transfer.stored, "i1");
  const int lanes = flags.lanes;
  int spread[MOST_SPREAD_LANES], picked[MOST_SPREAD_LANES];
  for (int at = 0; at < MOST_SPREAD_LANES; at++) {
    spread[at] = at % step || at / step >= lanes ? lanes : at / step;
    picked[at] = at * step;
  }
  transfer.stored.lanes *= step > 2 ? MOST_INTERLEAVED : 2;
  transfer.mask = shuffled(printer, transfer.mask.text ? transfer.mask : integer_like(printer, flags, 1),
                           integer_like(printer, flags, 0), spread, transfer.stored.lanes);
  if (value.text)
    return move_adjacent(printer, transfer, shuffled(printer, value, value, spread, transfer.stored.lanes));
  const Value all = move_adjacent(printer, transfer, value);
  return shuffled(printer, all, all, picked, lanes);
}

static Value move_strided(Printer *printer, const Instruction *instruction, Transfer transfer, Value step,
                          Value value) {
  if (printer->machine->interleaves && can_interleave(instruction))
    return move_interleaved(printer, transfer, (int)instruction->operands[ACCESS_SPREAD]->number.integer, value);
  if (transfer.mask.text) {
    const Value steps = splat(printer, step, transfer.stored.lanes);
    return move_masked(printer, transfer,
                       advance(printer, transfer, binary(printer, "mul", steps, lane_numbers(printer, steps))), value);
  }
  // Scalars are quicker than a gather or a scatter on most cores.
  Value result = transfer.stored;
  for (int lane = 0; lane < transfer.stored.lanes; lane++) {
    if (lane) transfer.address = advance(printer, transfer, step);
    if (value.text)
      store_whole(printer, lane_of(printer, value, lane), transfer.address);
    else
      result =
          with_lane(printer, result, lane, load_whole(printer, (Value){result.element, 1, NULL}, transfer.address));
  }
  return result;
}

// Goes past the caches if the output is large, where it is aligned.
static void stream(Printer *printer, Transfer transfer, Value is_large, Value value) {
  const char *test = new_label(printer), *past = new_label(printer), *plain = new_label(printer),
             *done = new_label(printer);
  const int bytes = printer->machine->register_bytes;
  statement(printer, "br %s, label %s, label %s", typed(printer, is_large), test, plain);
  begin_block(printer, test);
  const Value aligned = compare_with(
      printer, "eq", with_integer(printer, "and", cast(printer, "ptrtoint", transfer.address, "i64"), bytes - 1), 0);
  statement(printer, "br %s, label %s, label %s", typed(printer, aligned), past, plain);
  begin_block(printer, past);
  statement(printer, "store %s, %s, align %d, !nontemporal !{i32 1}", typed(printer, value),
            typed(printer, pointer_to(printer, transfer.address, value)), bytes);
  statement(printer, "br label %s", done);
  begin_block(printer, plain);
  store_whole(printer, value, transfer.address);
  statement(printer, "br label %s", done);
  begin_block(printer, done);
}

static Value prefetch(Printer *printer, Value address, Value bytes_ahead) {
  address = cast(printer, "bitcast", address, "i8*");
  if (bytes_ahead.text)
    address = emit(printer, address, "getelementptr i8, %s, %s", typed(printer, address), typed(printer, bytes_ahead));
  const Value for_reading = {"i32", 1, "0"}, nearest_cache = {"i32", 1, "3"}, as_data = {"i32", 1, "1"};
  return call(printer, NOTHING, "llvm.prefetch.p0i8", (Value[]){address, for_reading, nearest_cache, as_data}, 4);
}

static Value load_pair(Printer *printer, Transfer transfer) {
  return cast(printer, "zext", load_whole(printer, (Value){"i16", 1, NULL}, transfer.address), "i64");
}

// Each lane has its own address, unless all have the same.
static Value load_word(Printer *printer, Transfer transfer, Value type, Value spread) {
  const Value words = with_element(type, "i32");
  if (type.lanes == 1)
    return cast(printer, "zext", move_adjacent(printer, (Transfer){words, transfer.address, transfer.mask}, NOTHING),
                "i64");
  if (!spread.text || spread.lanes == 1) {
    const Value lanes = lane_numbers(printer, with_element(type, "i64"));
    spread = spread.text ? binary(printer, "mul", splat(printer, spread, type.lanes), lanes) : lanes;
  }
  const Value places = cast(printer, "bitcast", advance(printer, transfer, spread), "i32*");
  return move_masked(printer, (Transfer){words, transfer.address, transfer.mask}, places, NOTHING);
}

static Value load_chunks(Printer *printer, Transfer transfer, Value type, Value step) {
  enum { CHUNK_LANES = 4 };
  Value all = NOTHING;
  int lanes[MOST_SPREAD_LANES];
  for (int first = 0; first < type.lanes; first += CHUNK_LANES) {
    if (first) transfer.address = advance(printer, transfer, step);
    Value chunk = load_whole(printer, (Value){"i32", CHUNK_LANES, NULL}, transfer.address);
    for (int lane = 0; lane < type.lanes; lane++) lanes[lane] = lane % CHUNK_LANES;
    chunk = shuffled(printer, chunk, chunk, lanes, type.lanes);
    for (int lane = 0; lane < type.lanes; lane++)
      lanes[lane] = lane + (lane / CHUNK_LANES * CHUNK_LANES == first ? type.lanes : 0);
    all = first ? shuffled(printer, all, chunk, lanes, type.lanes) : chunk;
  }
  return all;
}

// Of an access to a constant number of adjacent reals; otherwise 0.
static int count_fixed_lanes(const Instruction *access) {
  const Instruction *count = access->operands[ACCESS_MASK];
  return has_live_count(access) && count->op == OP_CONSTANT && is_real(access->type) &&
                 moves_plain_reals(access, access->type)
             ? (int)count->number.integer
             : 0;
}

// A load if `value` has no text. It gives 0 in the other lanes.
static Value move_first_lanes(Printer *printer, Transfer transfer, int count, Value value) {
  Value result = real_like(printer, transfer.stored, 0);
  int lanes[MOST_SPREAD_LANES];
  for (int lane = 0; lane < result.lanes; lane++) lanes[lane] = (int)lesser(lane, count);
  transfer.stored.lanes = count;
  transfer.mask = NOTHING;
  if (value.text)
    return move_adjacent(printer, transfer,
                         count > 1 ? shuffled(printer, value, value, lanes, count) : lane_of(printer, value, 0));
  value = move_adjacent(printer, transfer, value);
  return count > 1 ? shuffled(printer, value, real_like(printer, value, 0), lanes, result.lanes)
                   : with_lane(printer, result, 0, value);
}

// Each 32-bit lane takes `width` adjacent bytes. A load if `value` has no text.
static Value move_rows(Printer *printer, Transfer transfer, int width, Value type, Value value) {
  const Value stored = {"i8", width * type.lanes, NULL}, spread = {"i8", 4 * type.lanes, NULL};
  int places[MOST_SPREAD_LANES];
  for (int at = 0; at < stored.lanes; at++) places[at] = at / width;
  transfer.stored = stored;
  if (transfer.mask.text) transfer.mask = shuffled(printer, transfer.mask, transfer.mask, places, stored.lanes);
  for (int at = 0; at < spread.lanes; at++)
    places[at] = value.text ? at / width * 4 + at % width : at / 4 * width + at % 4 % width;
  if (value.text) {
    value = emit(printer, spread, "bitcast %s to %s", typed(printer, value), type_text(printer, spread));
    return move_adjacent(printer, transfer, shuffled(printer, value, value, places, stored.lanes));
  }
  value = move_adjacent(printer, transfer, value);
  value = shuffled(printer, value, value, places, spread.lanes);
  return emit(printer, type, "bitcast %s to %s", typed(printer, value), type_text(printer, type));
}

Value print_access(Printer *printer, const Instruction *instruction, Value type, const Value *operands) {
  const Op op = instruction->op;
  if (op == OP_FENCE) return call(printer, NOTHING, printer->machine->llvm->fence, NULL, 0);
  const CkgenDtype dtype = instruction->operands[ACCESS_POINTER]->dtype;
  Transfer transfer = {.stored = element_type(dtype, type.lanes), .mask = operands[ACCESS_MASK]};
  transfer.address = pointer_to(printer, operands[ACCESS_POINTER], element_type(dtype, 1));
  transfer.address = advance(printer, transfer, operands[ACCESS_OFFSET]);
  if (instruction->number.integer)
    transfer.address =
        advance(printer, transfer, integer_like(printer, operands[ACCESS_OFFSET], instruction->number.integer));
  if (is_cache_control(op)) return prefetch(printer, transfer.address, operands[2]);
  if (has_live_count(instruction)) transfer.mask = mask_of_count(printer, transfer.mask, type.lanes);
  if (instruction->width) return move_rows(printer, transfer, instruction->width, type, operands[ACCESS_VALUE]);
  if (op == OP_LOAD_PAIR) return load_pair(printer, transfer);
  if (op == OP_LOAD_WORD) return load_word(printer, transfer, type, operands[ACCESS_SPREAD]);
  if (op == OP_LOAD_CHUNKS) return load_chunks(printer, transfer, type, operands[ACCESS_SPREAD]);

  const Value spread = operands[ACCESS_SPREAD],
              value = is_store(op) ? narrow_to_store(printer, operands[ACCESS_VALUE], dtype) : NOTHING;
  Value loaded = NOTHING;
  if (op == OP_STREAM && spread.text)
    stream(printer, transfer, spread, value);
  else if (count_fixed_lanes(instruction))
    loaded = move_first_lanes(printer, transfer, count_fixed_lanes(instruction), value);
  else if (op == OP_LOAD || op == OP_STORE || op == OP_STREAM)
    loaded = move_adjacent(printer, transfer, value);
  else if (op == OP_GATHER || op == OP_SCATTER)
    loaded = move_masked(printer, transfer, advance(printer, transfer, spread), value);
  else
    loaded = move_strided(printer, instruction, transfer, spread, value);
  return is_store(op) ? NOTHING : widen_stored(printer, loaded, dtype, type);
}
