/* Makes armed points behave as they will at the real size, and logs which of them came into play.

   SPDX-License-Identifier: GPL-2.0-or-later

   A wrap does harm only where its width shows, so the value is changed at its uses. One that
   leaves the traced code, in memory or as a function's result, has no use that can be seen. It is
   changed as that code returns, when every wrap that cancels has done so.

   A value of 64 bits has a point only where it is computed, as its uses are too many to watch.
   Its rehearsal looks at every use, and knows the value by its range.
*/

#include "tool.h"

enum { DEEPEST_STACK = 12, MOST_NEGATED = 256, CHECK_ALLOWANCE = 8, LARGEST_HEAP_BLOCK = 1 << 26 };
enum { LEADING_BITS = 4 };

typedef struct { Armed *armed; Addr address; } Cell;
typedef struct { Armed *armed; Long value; } Negated;

/* The plan is this, and then the six numbers of each armed point, from its key on. */
static struct { Long most_blocks, on_leaving, arms_new_code, is_wide, points; } plan;

static VgHashTable *armed_points;
static XArray *cells;     /* where armed values were stored since the traced code last returned */
static Armed *in_result;  /* the last that put its value where a result goes */
static Armed *widened;    /* the last that was negated at a use, which may have been a widening */
static Armed *wide;       /* the last of 64 bits that computed a value in its range */
static OSet *wide_values; /* all that were computed in that range */
static XArray *negated;   /* the values that left with their top bit set */
static const Long **line_cells, *first_line_cell; /* for each thread, its line of Python */
static ULong deadline;
static Bool is_injecting, has_turn, reached_new_code, showed_sign;
Bool leaving, checking, follows_wide;

/* ---- The log: a word and two keys, and the code of each frame; then an empty field ---- */

static void log_event(const HChar *word, UWord key, UWord other_key, Bool with_stack) {
  XArray *text = VG_(newXA)(VG_(malloc), "log", VG_(free), sizeof(HChar));
  VG_(xaprintf)(text, "%s %lld %lld", word, (Long)key, (Long)other_key);
  add_field(text, "");
  Addr frames[DEEPEST_STACK];
  Int depth = with_stack ? VG_(get_StackTrace)(VG_(get_running_tid)(), frames, DEEPEST_STACK,
                                               NULL, NULL, 0) : 0;
  /* Other code has no unwind tables here, so what lies beyond it is a guess. */
  for (Int i = 0; i < depth && role_at(frames[i]) == WATCHED; i++) add_code(text, frames[i]);
  add_field(text, "");
  send(text);
}

static void note_change(Armed *armed) {
  if (!armed->changed) log_event("changed", armed->key, 0, False);
  armed->changed = True;
}

static void note_sign(const Armed *armed) {
  if (!showed_sign) log_event("signed", armed->key, 0, False);
  showed_sign = True;
}

/* ---- Orders ---- */

Armed *find_armed(UWord key) { return armed_points ? VG_(HT_lookup)(armed_points, key) : NULL; }

void limit_work(ULong blocks_so_far) {
  Int fd = open_exchange(VKI_O_RDONLY);
  VG_(read)(fd, &plan, sizeof plan);
  VG_(close)(fd);
  deadline = blocks_so_far + plan.most_blocks;
}

/* Unlike a clock, this ends the same rehearsals on every machine. */
void end_if_overdue(ULong blocks_so_far) {
  if (!deadline || blocks_so_far < deadline) return;
  log_event("overdue", 0, 0, False);
  VG_(kill)(VG_(getpid)(), VKI_SIGKILL);
}

void block_rehearsal(Obstacle obstacle) {
  log_event("blocked", obstacle, 0, False);
  for (;;) VG_(kill)(VG_(getpid)(), VKI_SIGKILL);
}

static Armed *arm_like(const Armed *model, const Point *point) {
  Armed *armed = VG_(malloc)("armed", sizeof(Armed));
  *armed = (Armed){NULL, point->key, model->effect, model->from, model->to};
  VG_(HT_add_node)(armed_points, armed);
  return armed;
}

/* A wrap may lead into code that no traced run reached, such as the body of a loop that waits.
   There the value is wrapped as well, so a point is armed like one that has changed it.
   And behind a turned branch, a second version of a loop may compute the same wide value. */
void arm_other_point(const Point *point, Bool is_new) {
  Bool may_stand_in = has_turn && follows_wide;
  if (!is_injecting || !(is_new || may_stand_in) || find_armed(point->key)) return;
  VG_(HT_ResetIter)(armed_points);
  for (Armed *model; (model = VG_(HT_Next)(armed_points));) {
    if (!model->point || model->effect == TURN || model->effect == OBSERVE) continue;
    if (model->point->bits != point->bits || model->point->use != point->use) continue;
    if (may_stand_in) {
      arm_like(model, point)->model = model->model ?: model;
      return;
    }
    if (!model->changed) continue;
    if (!reached_new_code) log_event("new_code", 0, 0, False);
    reached_new_code = True;
    if (plan.arms_new_code) arm_like(model, point);
    return;
  }
}

/* A branch that turns in the set-up stays turned in the operation. */
void arm(Bool for_set_up) {
  if (!armed_points) {
    armed_points = VG_(HT_construct)("armed");
    cells = VG_(newXA)(VG_(malloc), "cells", VG_(free), sizeof(Cell));
    negated = VG_(newXA)(VG_(malloc), "negated", VG_(free), sizeof(Negated));
    wide_values = VG_(OSetWord_Create)(VG_(malloc), "wide", VG_(free));
    follow_constructors();
  }
  Int fd = open_exchange(VKI_O_RDONLY);
  VG_(lseek)(fd, sizeof plan, VKI_SEEK_SET);
  for (Long i = 0; i < plan.points; i++) {
    Armed *armed = VG_(calloc)("armed", 1, sizeof(Armed));
    VG_(read)(fd, &armed->key, 6 * sizeof(Long));
    has_turn |= armed->effect == TURN;
    if (armed->of_set_up != for_set_up) continue;
    armed->key ^= for_set_up ? SET_UP_KEY : 0;
    VG_(HT_remove)(armed_points, armed->key);
    VG_(HT_add_node)(armed_points, armed);
    armed->point = find_point(armed->key);
    if (armed->point && armed->point->address)
      VG_(discard_translations)(armed->point->address, 1, "arm");
  }
  VG_(close)(fd);
  is_injecting = True;
  if (for_set_up) return;
  follows_wide = plan.is_wide && plan.on_leaving != OBSERVE;
  if (follows_wide) translate_libraries_anew();
  confine();
}

/* Fresh memory is blank at the real size. Here it could hold an earlier run's right answer, and so
   hide a write that a wrap sent elsewhere. glibc keeps a block's size and three flags before it. */
void blank_freed_block(VexGuestAMD64State *registers) {
  Addr block = registers->guest_RDI, head = block - sizeof(SizeT);
  if (!block || !VG_(am_is_valid_for_client)(head, sizeof(SizeT), VKI_PROT_READ)) return;
  SizeT size = (*(SizeT *)head & ~7) - sizeof(SizeT);
  Bool is_mapped_alone = *(SizeT *)head & 2;
  if (!is_mapped_alone && size < LARGEST_HEAP_BLOCK &&
      VG_(am_is_valid_for_client)(block, size, VKI_PROT_WRITE))
    VG_(memset)((void *)block, 0, size);
}

/* ---- Lines of Python ---- */

void note_line_cell(ThreadId thread, Addr cell) {
  if (!line_cells) {
    line_cells = VG_(calloc)("lines", VG_N_THREADS, sizeof *line_cells);
    first_line_cell = (Long *)cell;
  }
  line_cells[thread] = (Long *)cell;
}

/* A thread that is in no line of the user's works for the one that began the operation. */
static void locate(Armed *armed, Long value) {
  if (value < 0) value = -value;
  if (!line_cells || value <= armed->largest) return;
  const Long *own = line_cells[VG_(get_running_tid)()];
  Long line = own && *own ? *own : *first_line_cell;
  if (line != armed->line) log_event("line", armed->key, line, False);
  armed->largest = value, armed->line = line;
}

/* ---- Wrapped values ---- */

static Long read_value(const void *cell, Int bits) {
  return bits == 8 ? *(Char *)cell : bits == 16 ? *(Short *)cell
       : bits == 32 ? *(Int *)cell : *(Long *)cell;
}

static Bool in_range(const Armed *armed, Long value) {
  return armed->from <= value && value <= armed->to;
}

/* Only the uses see a wrap, so a loop that doubles a value until it is large enough goes on, and
   takes it out of the range. The real one can never get past its bound. */
static Bool has_outgrown(Armed *armed, Long value) {
  if (armed->effect == TURN || !armed->beyond || !armed->changed) return False;
  Bool is_past = armed->from > 0 ? value > armed->to : value < armed->from;
  armed->outgrown |= is_past;
  /* One without a sign then grows on into what is read here as negative. */
  return is_past || (armed->outgrown && armed->effect == ZERO && value < 0);
}

static Long half_range(const Armed *armed) { return 1ULL << (armed->point->bits - 1); }

/* What stands in for 2^32 lies just below the armed values, and is as round as it can be there.
   So a value keeps its low bits, which a hash relies on, and loses its remainder by other numbers. */
static Long stand_in_for_range(const Armed *armed) {
  Int dropped = 0;
  while (armed->from >> dropped >= 1 << LEADING_BITS) dropped++;
  return armed->from >> dropped << dropped;
}

static void wrap(Armed *armed, Effect effect, void *cell) {
  Int bits = armed->point->bits;
  Long value = read_value(cell, bits);
  if (effect == NEGATE) value ^= half_range(armed);
  else if (in_range(armed, value)) value -= stand_in_for_range(armed);
  else value = (value & (2ULL * half_range(armed) - 1)) % stand_in_for_range(armed);
  VG_(memcpy)(cell, &value, bits / 8);
  note_change(armed);
}

/* Other callers may have this instruction compare the same value with something else. */
static void turn(Armed *armed, Long rival) {
  const Point *point = armed->point;
  union { Long bits; double real; } other = {rival};
  if (point->rival && (point->is_float ? (Long)other.real : rival) != armed->beyond - 1) return;
  if (point->is_float)
    armed->value.f64 = armed->beyond;
  else if (point->use == GUARD && point->bits < 64)
    armed->correction = 1; /* It flips the condition. */
  else
    armed->value.i64 = armed->beyond;
  note_change(armed);
}

static Bool is_address(Long value) { return VG_(am_is_valid_for_client)(value, 1, VKI_PROT_NONE); }

static void inject(Armed *armed, void *operand, Long value, Addr cell) {
  if (armed->point->bits == 64 && (armed->effect == WIDEN || armed->effect == ON_LEAVING)) {
    if (armed->model && (armed->point->is_exempt || is_address(value))) return;
    if (!VG_(OSetWord_Contains)(wide_values, value)) VG_(OSetWord_Insert)(wide_values, value);
    wide = armed->model ?: armed, leaving = True;
    return;
  }
  switch (armed->effect) {
    case OBSERVE:
      return;
    case LOCATE:
      locate(armed, value);
      return;
    case TURN:
      turn(armed, cell);
      return;
    case NEGATE: /* Widened, it then lies a whole range from the truth, as the real one will. */
      armed->correction = value < 0 ? half_range(armed) : -half_range(armed);
      widened = armed, leaving = True;
      /* fall through */
    case ZERO:
      wrap(armed, armed->effect, operand);
      return;
    case WIDEN:
      armed->correction = -2 * half_range(armed);
      note_change(armed);
      break;
  }
  if (cell) VG_(addToXA)(cells, &(Cell){armed, cell});
  if (armed->point->returned) in_result = armed;
  leaving |= cell || in_result;
}

/* `cell` is where a store puts the value, and for a comparison its other operand.
   `source` is where the value was loaded from, if anywhere. */
void rehearse(Armed *armed, UWord lanes, Addr cell, Addr source) {
  Int bits = armed->point->bits;
  armed->correction = 0;
  for (UWord lane = 0; is_injecting && lane < lanes; lane++) {
    void *operand = &armed->value.i32[lane];
    Long value = armed->point->is_float ? (Long)armed->value.f64 : read_value(operand, bits);
    if (!in_range(armed, value) && !has_outgrown(armed, value)) continue;
    if (!armed->seen) log_event("seen", armed->key, 0, armed->effect != LOCATE);
    armed->seen = True;
    if (!is_digit(source)) inject(armed, operand, value, cell ? cell + 4 * lane : 0);
  }
}

/* An address may lie in the same range by chance, so there only the very same value counts. */
static Bool is_armed_wide(Long value) {
  return is_injecting && wide && in_range(wide, value) &&
         (!is_address(value) || VG_(OSetWord_Contains)(wide_values, value));
}

/* The value as this use is to see it. `cell` is where a store puts it. */
Long use_wide(Long value, Use use, Addr cell) {
  if (!is_armed_wide(value)) return value;
  if (use == STORED) VG_(addToXA)(cells, &(Cell){wide, cell}), leaving = True;
  else if (use == SIGNED || plan.on_leaving == ZERO) wrap(wide, plan.on_leaving, &value);
  if (use == SIGNED) note_sign(wide);
  return value;
}

/* ---- Values that leave ---- */

static void let_out(Armed *armed, void *cell) {
  Long value = read_value(cell, armed->point->bits);
  if (!in_range(armed, value)) return;
  wrap(armed, plan.on_leaving, cell);
  Bool is_new = plan.on_leaving == NEGATE && value > 0;
  for (Word i = 0; is_new && i < VG_(sizeXA)(negated); i++)
    is_new = ITEM(Negated, negated, i).value != value;
  if (is_new && VG_(sizeXA)(negated) < MOST_NEGATED)
    VG_(addToXA)(negated, &(Negated){armed, value});
}

static void let_cells_out(void) {
  for (Word i = 0; i < VG_(sizeXA)(cells); i++) {
    Cell cell = ITEM(Cell, cells, i);
    if (VG_(am_is_valid_for_client)(cell.address, cell.armed->point->bits / 8, VKI_PROT_WRITE))
      let_out(cell.armed, (void *)cell.address);
  }
  VG_(dropTailXA)(cells, VG_(sizeXA)(cells));
  in_result = widened = NULL, leaving = False;
}

/* Its low bits are still right, so that wraps cancel. But the caller may read only those, and with
   a sign, as ctypes does by default. So it leaves as a narrow result would, with its sign extended. */
static void let_widened_result_out(Long *result) {
  Long value = *result + 2 * half_range(widened);
  if (value <= 0 || !in_range(widened, value)) return;
  let_out(widened, &value);
  *result = read_value(&value, widened->point->bits);
}

void leave_library(VexGuestAMD64State *registers) {
  if (role_at(registers->guest_RIP) == WATCHED) return;
  if (in_result) {
    ULong *result = &registers->guest_RAX, own_bits = 2 * half_range(in_result) - 1;
    /* WIDEN marks its value with upper bits. On any other, they show that it is a wider one. */
    Bool is_own = (*result > own_bits) == (in_result->effect == WIDEN);
    if (is_own && in_range(in_result, read_value(result, in_result->point->bits))) {
      *result &= own_bits;
      let_out(in_result, result);
    }
  }
  if (widened) let_widened_result_out((Long *)&registers->guest_RAX);
  if (is_armed_wide(registers->guest_RAX)) let_out(wide, &registers->guest_RAX);
  let_cells_out();
}

/* Python makes an integer of a value that left, and so shows at last whether it has a sign. */
static void read_as_integer(VexGuestAMD64State *registers, Use use) {
  Long *argument = (Long *)&registers->guest_RDI;
  if (is_armed_wide(*argument) && role_at(*(Addr *)registers->guest_RSP) == WATCHED)
    *argument = use_wide(*argument, use, 0);
  for (Word i = 0; i < VG_(sizeXA)(negated); i++) {
    Negated left = ITEM(Negated, negated, i);
    ULong half = half_range(left.armed);
    if (*argument != left.value - half && *argument != left.value + half) continue;
    Bool is_wide = left.armed->point->bits == 64;
    Bool has_sign = is_wide ? use == SIGNED : *argument == left.value - half;
    /* Without a sign it is still right. With one, a narrow value lies a whole range from that. */
    if (!has_sign || !is_wide) *argument -= half;
    if (has_sign) note_sign(left.armed);
    return;
  }
}

void read_as_signed(VexGuestAMD64State *registers) { read_as_integer(registers, SIGNED); }
void read_as_unsigned(VexGuestAMD64State *registers) { read_as_integer(registers, UNSIGNED); }

/* ---- The end of the operation ---- */

/* The path behind a turned branch may test the same value again, in code that no run reached. */
static void log_same_tests(const Armed *turn) {
  Point *point;
  for (Word i = 0; (point = point_number(i)); i++)
    if (limit_of(point) == turn->beyond - 1 && in_range(turn, high_of(point)) &&
        !find_armed(point->key))
      log_event("same_test", point->key, turn->key, False);
}

/* A value that left may come back to traced code, which then shows its sign. */
static void log_signed_reads(Negated left) {
  Point *point;
  for (Word i = 0; (point = point_number(i)); i++)
    if (point->use == SIGNED && high_of(point) && point->low == left.value - half_range(left.armed))
      note_sign(left.armed);
}

/* The check runs on what the operation left, and its own arithmetic is not rehearsed. */
void disarm(void) {
  let_cells_out();
  is_injecting = False, checking = True;
  deadline += CHECK_ALLOWANCE * plan.most_blocks;
  if (VG_(sizeXA)(negated)) log_signed_reads(ITEM(Negated, negated, 0));
  UInt count;
  Armed **all = (Armed **)VG_(HT_to_array)(armed_points, &count);
  for (UInt i = 0; i < count; i++)
    if (all[i]->effect == TURN && !all[i]->of_set_up) log_same_tests(all[i]);
}
