/* A valgrind tool that keeps the range of each narrow integer, and of each product and sum of 64
   bits, and rehearses its overflow. It can also count instructions.

   SPDX-License-Identifier: GPL-2.0-or-later
   It links valgrind's core, hence the licence. It is a separate program, which toolchain.py
   compiles on the user's machine. This file takes its options and orders, and writes its reports.

     --skip=PATTERN     the paths of code that is not traced; all patterns may be repeated
     --watch=PATTERN    code that is traced even so
     --unused=PATTERN   libraries that are loaded but never called, and so need no initializing
     --backend=PATTERN  libraries that count as traced only if more than the interpreter calls them
     --loader=PATTERN   the dynamic loader
     --exchange=PATH    the file that reports go to, and that a rehearsal's plan comes from

   The traced program gives an order by seeking a file whose number is that order, which Python can
   do with no extension. The offset is the order's argument.
*/

#include "tool.h"

/* as in worker/trace.py */
enum { SET_UP = 0x6b320001, RUN, REPORT, LIMIT, ARM, DISARM };
enum { INTEGER_TYPE = DISARM + 1, CONSTRUCTOR, SIGN_BITS, FREE, COUNT, UNLOADER, LAYER, BLOCK };
enum { LINE_CELL = BLOCK + 1, NOTE_COUNT };

/* The shortest sleep takes as long as this much work, so a loop that polls is soon overdue. */
enum { BLOCKS_A_SLEEP = 5000 };

#define LONG_MAX 0x7fffffffffffffffLL
#define INT_MAX 0x7fffffff

typedef struct File {
  struct File *next;
  UWord identity;
  const HChar *path;
  Role role;
  Bool worked, called_generated_code, has_other_caller; /* since the operation began */
  Addr code; /* some of it that was translated */
} File;

/* A source file of traced code that has line numbers. */
typedef struct Source {
  struct Source *next;
  UWord identity;
  const HChar *folder, *name;
  Bool ran; /* since the operation began */
} Source;

static XArray *patterns[GENERATED];
static const HChar *exchange_path;
static VgHashTable *files, *sources, *points_by_key;
static XArray *points; /* in the order in which they first ran */
static Addr free_entry, unloader_entry;
static ULong blocks_run, blocks_uncounted, sleeps, instructions_run;
static Bool counting;

/* ---- Which file some code belongs to ---- */

UWord mix(UWord a, UWord b) {
  UWord product = (a ^ a >> 29) * 0x9e3779b97f4a7c15ULL;
  return (product ^ product >> 32) + b;
}

static Role role_of_path(const HChar *path) {
  for (Role role = 0; role < GENERATED; role++)
    for (Word i = 0; i < VG_(sizeXA)(patterns[role]); i++)
      if (VG_(string_match)(ITEM(const HChar *, patterns[role], i), path)) return role;
  return WATCHED;
}

/* This is asked for every block of code, so each file is matched only once. */
static File *file_at(Addr address) {
  const NSegment *segment = VG_(am_find_nsegment)(address);
  const HChar *path = segment ? VG_(am_get_filename)(segment) : NULL;
  if (!path) return NULL;
  UWord identity = mix(segment->dev, segment->ino);
  File *file = VG_(HT_lookup)(files, identity);
  if (!file) {
    file = VG_(malloc)("file", sizeof(File));
    *file = (File){NULL, identity, VG_(strdup)("path", path), role_of_path(path)};
    VG_(HT_add_node)(files, file);
  }
  return file;
}

Role role_at(Addr address) {
  const File *file = file_at(address);
  return !file ? GENERATED : file->role == BACKEND ? WATCHED : file->role;
}

static ULong offset_in_file(const NSegment *segment, Addr address) {
  return address - segment->start + segment->offset;
}

void translate_libraries_anew(void) {
  VG_(HT_ResetIter)(files);
  for (File *file; (file = VG_(HT_Next)(files));) {
    const NSegment *segment = file->code ? VG_(am_find_nsegment)(file->code) : NULL;
    if (segment) VG_(discard_translations)(segment->start, segment->end - segment->start, "anew");
  }
}

/* ---- Points ---- */

UWord key_at(Addr address, Int bits, Use use, Side side) {
  const NSegment *segment = VG_(am_find_nsegment)(address);
  UWord place = mix(mix(segment->dev, segment->ino), offset_in_file(segment, address));
  return mix(place, bits << 8 | use << 2 | side);
}

static void forget(Point *point) {
  point->low = LONG_MAX, point->high = -LONG_MAX;
  for (Int lane = 0; lane < LANES; lane++)
    point->lane_lows[lane] = INT_MAX, point->lane_highs[lane] = -INT_MAX;
}

Point *find_point(UWord key) { return VG_(HT_lookup)(points_by_key, key); }

Point *point_number(Word number) {
  return number < VG_(sizeXA)(points) ? ITEM(Point *, points, number) : NULL;
}

static void gather(Point *point) {
  for (Int lane = 0; lane < LANES && point->lane_lows[lane] <= point->lane_highs[lane]; lane++) {
    point->low = VG_MIN(point->low, point->lane_lows[lane]);
    point->high = VG_MAX(point->high, point->lane_highs[lane]);
  }
  if (!point->source) return;
  gather(point->source);
  point->low = VG_MIN(point->low, point->source->low);
  point->high = VG_MAX(point->high, point->source->high);
}

Long high_of(Point *point) {
  gather(point);
  union { Long bits; double real; } high = {point->high};
  if (!point->is_float) return point->high;
  return high.real > 0 && high.real < LONG_MAX ? high.real : 0;
}

Bool ends_a_range(Long value) {
  Long power = value + (value & 1);
  return power == 1LL << 15 || power == 1LL << 16 || power == 1LL << 31 || power == 1LL << 32;
}

Long limit_of(Point *point) { return point->rival ? high_of(point->rival) : point->limit; }

Point *point_of(UWord key, Addr address, Int bits, Use use) {
  Point *point = find_point(key);
  if (!point) {
    point = VG_(malloc)("point", sizeof(Point));
    *point = (Point){.key = key, .bits = bits, .use = use};
    forget(point);
    VG_(HT_add_node)(points_by_key, point);
    VG_(addToXA)(points, &point);
  }
  point->address = address;
  return point;
}

/* ---- The linker's --wrap sends these calls of the core here. ---- */

/* Reading the symbols and unwind tables of every library takes longer than all traced runs. */
ULong __real_vgPlain_di_notify_mmap(Addr address, Bool allow_own_files, Int fd);
ULong __wrap_vgPlain_di_notify_mmap(Addr address, Bool allow_own_files, Int fd) {
  if (role_at(address) != WATCHED) return 0;
  return __real_vgPlain_di_notify_mmap(address, allow_own_files, fd);
}

/* A type check of each translation, which only serves those who change a tool. */
void __wrap_sanityCheckIRSB(void) {}

/* A tool's own turn comes after the optimizer's, which blurs what each instruction did. */
IRSB *__real_do_minimal_initial_iropt_BB(IRSB *block);
IRSB *__wrap_do_minimal_initial_iropt_BB(IRSB *block) {
  Int first = 0;
  while (block->stmts[first]->tag != Ist_IMark) first++;
  Addr address = block->stmts[first]->Ist.IMark.addr;
  if (!checking && !counting && role_at(address) == WATCHED)
    block = watch_counts(watch_uses(block), address), file_at(address)->code = address;
  if (address == free_entry) block = call_first(block, address, "blank", blank_freed_block);
  return __real_do_minimal_initial_iropt_BB(watch_python(block, address));
}

/* ---- Work that the program is spared ---- */

/* A block that only returns 0 to its caller. */
static IRSB *just_return(IRSB *original) {
  IRSB *block = deepCopyIRSBExceptStmts(original);
  IRExpr *top = assign(block, IRExpr_Get(REGISTER(RSP), Ity_I64));
  IRExpr *popped = assign(block, IRExpr_Binop(Iop_Add64, top, mkIRExpr_HWord(8)));
  block->next = assign(block, IRExpr_Load(Iend_LE, Ity_I64, top));
  block->jumpkind = Ijk_Ret;
  addStmtToIRSB(block, IRStmt_Put(REGISTER(RSP), popped));
  addStmtToIRSB(block, IRStmt_Put(REGISTER(RAX), mkIRExpr_HWord(0)));
  return block;
}

/* What the loader calls is an initializer. Those of GPU libraries are a third of the start.
   And no library is unloaded, as its points would lose their names. */
static Bool is_spared(const VgCallbackClosure *closure) {
  if (closure->readdr == unloader_entry) return True;
  Bool is_unused = role_at(closure->readdr) == UNUSED;
  return is_unused && role_at(*(Addr *)VG_(get_SP)(closure->tid)) == LOADER;
}

/* ---- Which files work ---- */

/* From a backend, or with no `callee` from generated code. */
static void note_return(File *callee, Addr address) {
  File *caller = file_at(address);
  if (!caller || caller == callee) return;
  if (!callee)
    caller->called_generated_code = True;
  else if (caller->role == WATCHED || VG_(string_match)("*/libffi*", caller->path) ||
           VG_(string_match)("*/_ctypes.*", caller->path))
    callee->has_other_caller = True;
}

/* Only a jump to a computed address leaves a file, so the other blocks need no note.
   Code in no file counts only where it returns: a trampoline merely jumps on. */
static IRSB *with_note_of_work(IRSB *block, Addr address) {
  if (block->next->tag == Iex_Const) return block;
  File *file = file_at(address);
  IRExpr *yes = IRExpr_Const(IRConst_U8(True));
  if (file)
    addStmtToIRSB(block, IRStmt_Store(Iend_LE, mkIRExpr_HWord((HWord)&file->worked), yes));
  if (block->jumpkind == Ijk_Ret && (!file || file->role == BACKEND))
    addStmtToIRSB(block, IRStmt_Dirty(unsafeIRDirty_0_N(
        0, "return", note_return, mkIRExprVec_2(mkIRExpr_HWord((HWord)file), block->next))));
  return block;
}

static Source *source_at(Addr address) {
  const HChar *name, *folder;
  UInt line;
  if (!VG_(get_filename_linenum)(VG_(current_DiEpoch)(), address, &name, &folder, &line))
    return NULL;
  UWord identity = mix((UWord)folder, (UWord)name); /* A library keeps each text once. */
  Source *source = VG_(HT_lookup)(sources, identity);
  if (!source) {
    source = VG_(malloc)("source", sizeof(Source));
    *source = (Source){NULL, identity, VG_(strdup)("folder", folder), VG_(strdup)("name", name)};
    VG_(HT_add_node)(sources, source);
  }
  return source;
}

/* Inlining puts the lines of several files into one block. */
static IRSB *with_note_of_sources(IRSB *original) {
  IRSB *block = deepCopyIRSBExceptStmts(original);
  Source *last = NULL;
  for (Int i = 0; i < original->stmts_used; i++) {
    IRStmt *statement = original->stmts[i];
    addStmtToIRSB(block, statement);
    Source *source = statement->tag == Ist_IMark ? source_at(statement->Ist.IMark.addr) : NULL;
    if (!source || source == last) continue;
    IRExpr *cell = mkIRExpr_HWord((HWord)&source->ran);
    addStmtToIRSB(block, IRStmt_Store(Iend_LE, cell, IRExpr_Const(IRConst_U8(True))));
    last = source;
  }
  return block;
}

static void forget_work(void) {
  VG_(HT_ResetIter)(sources);
  for (Source *source; (source = VG_(HT_Next)(sources));) source->ran = False;
  VG_(HT_ResetIter)(files);
  for (File *file; (file = VG_(HT_Next)(files));)
    file->worked = file->called_generated_code = file->has_other_caller = False;
}

/* ---- Counting instructions ---- */

static void add_to_count(IRSB *block, Int instructions) {
  if (!instructions) return;
  IRExpr *cell = mkIRExpr_HWord((HWord)&instructions_run);
  IRExpr *before = assign(block, IRExpr_Load(Iend_LE, Ity_I64, cell));
  IRExpr *after = assign(block, IRExpr_Binop(Iop_Add64, before, mkIRExpr_HWord(instructions)));
  addStmtToIRSB(block, IRStmt_Store(Iend_LE, cell, after));
}

/* Before each way out of a block, the instructions since the last one are added. */
static IRSB *with_count(IRSB *original) {
  IRSB *block = deepCopyIRSBExceptStmts(original);
  Int pending = 0;
  for (Int i = 0; i < original->stmts_used; i++) {
    IRStmt *statement = original->stmts[i];
    pending += statement->tag == Ist_IMark;
    if (statement->tag == Ist_Exit) add_to_count(block, pending), pending = 0;
    addStmtToIRSB(block, statement);
  }
  add_to_count(block, pending);
  return block;
}

static IRSB *instrument(VgCallbackClosure *closure, IRSB *block, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *host,
                        IRType guest_word, IRType host_word) {
  if (is_spared(closure)) return just_return(block);
  if (counting) return with_count(block);
  if (role_at(closure->readdr) == WATCHED) block = with_note_of_sources(block);
  return with_note_of_work(block, closure->readdr);
}

/* From here on this process keeps no ranges, so all its code is translated again. */
static void start_counting(void) {
  if (!counting) VG_(discard_translations)(VKI_PAGE_SIZE, ~(VKI_PAGE_SIZE - 1), "count");
  counting = True;
}

/* ---- Reports. Each field of text ends in a NUL, the one character that no name can hold. ---- */

Int open_exchange(Int flags) { return VG_(fd_open)(exchange_path, flags, 0); }

void send(XArray *text) {
  Int fd = open_exchange(VKI_O_WRONLY | VKI_O_APPEND);
  if (VG_(sizeXA)(text)) VG_(write)(fd, VG_(indexXA)(text, 0), VG_(sizeXA)(text));
  VG_(close)(fd);
  VG_(deleteXA)(text);
}

void add_field(XArray *text, const HChar *field) {
  VG_(addBytesToXA)(text, field, VG_(strlen)(field) + 1);
}

static void add_number(XArray *text, Long number) {
  VG_(xaprintf)(text, "%lld", number);
  add_field(text, "");
}

/* Five fields: library, offset, function, file and line. */
void add_code(XArray *text, Addr address) {
  const NSegment *segment = address ? VG_(am_find_nsegment)(address) : NULL;
  const HChar *function, *file;
  UInt line;
  DiEpoch now = VG_(current_DiEpoch)();
  add_field(text, segment ? VG_(am_get_filename)(segment) : "");
  add_number(text, segment ? offset_in_file(segment, address) : 0);
  add_field(text, VG_(get_fnname)(now, address, &function) ? function : "");
  if (!VG_(get_filename_linenum)(now, address, &file, NULL, &line)) file = "", line = 0;
  add_field(text, file);
  add_number(text, line);
}

static void describe(XArray *text, Point *point) {
  add_number(text, point->key);
  add_number(text, point->bits);
  add_number(text, point->use);
  add_number(text, point->made);
  add_number(text, point->of_set_up);
  add_code(text, point->address);
  add_field(text, point->name ?: "");
  point->described = True;
}

/* Three fields for each file that worked, and two for each source. An empty one ends each list. */
static void describe_work(XArray *text) {
  VG_(HT_ResetIter)(files);
  for (File *file; (file = VG_(HT_Next)(files));) {
    if (!file->worked) continue;
    add_field(text, file->path);
    add_number(text, file->role == WATCHED || file->has_other_caller);
    add_number(text, file->called_generated_code);
  }
  add_field(text, "");
  VG_(HT_ResetIter)(sources);
  for (Source *source; (source = VG_(HT_Next)(sources));)
    if (source->ran && *source->name) add_field(text, source->name), add_field(text, source->folder);
  add_field(text, "");
}

/* Blocks, rows and instructions; a row for each point that ran; as text, the files that worked
   and the new points. */
static void report(void) {
  XArray *numbers = VG_(newXA)(VG_(malloc), "numbers", VG_(free), sizeof(HChar));
  XArray *text = VG_(newXA)(VG_(malloc), "text", VG_(free), sizeof(HChar));
  Long head[] = {blocks_run - blocks_uncounted, 0, instructions_run};
  VG_(addBytesToXA)(numbers, head, sizeof head);
  describe_work(text);
  for (Word i = 0; i < VG_(sizeXA)(points); i++) {
    Point *point = ITEM(Point *, points, i);
    gather(point);
    if (point->high == -LONG_MAX || point->is_exempt) continue;
    if (point->address && role_at(point->address) != WATCHED) continue; /* It was unloaded. */
    if (!point->described) describe(text, point);
    Long row[] = {point->key, point->low, high_of(point), limit_of(point)};
    VG_(addBytesToXA)(numbers, row, sizeof row);
    head[1]++;
  }
  VG_(memcpy)(VG_(indexXA)(numbers, 0), head, sizeof head);
  send(numbers);
  send(text);
}

/* ---- Orders from the traced program ---- */

static void clear(Bool set_up_too) {
  Point *point;
  for (Word i = 0; (point = point_number(i)); i++)
    if (set_up_too || !point->of_set_up) forget(point);
}

/* Inputs get a wider type where a count passes the end of a range, and the operation follows. */
static void keep_guards_of_set_up(void) {
  Point *point;
  for (Word i = 0; (point = point_number(i)); i++) {
    Long high = high_of(point), limit = limit_of(point);
    if (point->of_set_up || point->use != GUARD || high <= 0 || !ends_a_range(limit)) continue;
    Point *kept = point_of(point->key ^ SET_UP_KEY, point->address, point->bits, GUARD);
    kept->of_set_up = True, kept->high = high, kept->limit = limit;
  }
}

static void before_syscall(ThreadId thread, UInt number, UWord *arguments, UInt count) {
  sleeps += number == __NR_nanosleep || number == __NR_clock_nanosleep;
  switch (number == __NR_lseek ? (Int)arguments[0] : 0) {
    case SET_UP: blocks_uncounted = blocks_run, clear(True); break;
    case RUN: keep_guards_of_set_up(), clear(False), forget_work(), instructions_run = 0; break;
    case COUNT: start_counting(); break;
    case REPORT: report(); break;
    case LIMIT: limit_work(blocks_run); break;
    case ARM: clear(True), arm(arguments[1]); break;
    case DISARM: disarm(); break;
    case LAYER: add_layer((HChar *)arguments[1]); break;
    case BLOCK: block_rehearsal(arguments[1]); break;
    case LINE_CELL: note_line_cell(thread, arguments[1]); break;
    case NOTE_COUNT: note_count((HChar *)arguments[1] + 8, *(Long *)arguments[1], 0, True); break;
    case INTEGER_TYPE: note_integer_type(arguments[1]); break;
    case CONSTRUCTOR: note_constructor(arguments[1]); break;
    case SIGN_BITS: note_sign_bits(arguments[1]); break;
    case FREE: free_entry = arguments[1], VG_(discard_translations)(free_entry, 1, "free"); break;
    case UNLOADER:
      unloader_entry = arguments[1], VG_(discard_translations)(unloader_entry, 1, "unloader");
      break;
  }
}

static void after_syscall(ThreadId thread, UInt number, UWord *arguments, UInt count, SysRes r) {
  if (number == __NR_getdents64 && !sr_isError(r))
    hide_placeholders((HChar *)arguments[1], sr_Res(r));
}

static void count_blocks(ThreadId thread, ULong blocks) {
  blocks_run = blocks + BLOCKS_A_SLEEP * sleeps;
  end_if_overdue(blocks_run);
}

/* ---- Registration ---- */

static Bool take_option(const HChar *option) {
  const HChar *pattern;
  if VG_STR_CLO(option, "--watch", pattern) VG_(addToXA)(patterns[WATCHED], &pattern);
  else if VG_STR_CLO(option, "--skip", pattern) VG_(addToXA)(patterns[SKIPPED], &pattern);
  else if VG_STR_CLO(option, "--backend", pattern) VG_(addToXA)(patterns[BACKEND], &pattern);
  else if VG_STR_CLO(option, "--unused", pattern) VG_(addToXA)(patterns[UNUSED], &pattern);
  else if VG_STR_CLO(option, "--loader", pattern) VG_(addToXA)(patterns[LOADER], &pattern);
  else return VG_STR_CLO(option, "--exchange", exchange_path);
  return True;
}

static void nothing(void) {}
static void at_exit(Int status) {}

static void register_tool(void) {
  VG_(details_name)("maxima");
  VG_(details_description)("the range of each narrow integer, and rehearsals of its overflow");
  VG_(details_copyright_author)("Part of k2scale. GPL-2.0-or-later.");
  VG_(details_bug_reports_to)("k2scale's issue tracker");
  VG_(basic_tool_funcs)(nothing, instrument, at_exit);
  VG_(needs_command_line_options)(take_option, nothing, nothing);
  VG_(needs_syscall_wrapper)(before_syscall, after_syscall);
  VG_(track_stop_client_code)(count_blocks);
  for (Role role = 0; role < GENERATED; role++)
    patterns[role] = VG_(newXA)(VG_(malloc), "patterns", VG_(free), sizeof(HChar *));
  points = VG_(newXA)(VG_(malloc), "points", VG_(free), sizeof(Point *));
  points_by_key = VG_(HT_construct)("points");
  files = VG_(HT_construct)("files");
  sources = VG_(HT_construct)("sources");
}

VG_DETERMINE_INTERFACE_VERSION(register_tool)
