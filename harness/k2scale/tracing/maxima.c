/* A valgrind tool that keeps the largest value of each narrow integer instruction.

   SPDX-License-Identifier: GPL-2.0-or-later
   It links valgrind's core, hence the licence. It is a separate program, which toolchain.py
   compiles on the user's machine.

   Its options are patterns for the paths of files, and may be repeated:

     --watch=PATTERN    the code that is traced
     --unused=PATTERN   libraries that are loaded but never called, and so need no initializing
     --loader=PATTERN   the dynamic loader

   The traced program gives orders by seeking a file to the offset CLEAR or REPORT, which Python
   can do with no extension. A report is written to that file, with tabs between its fields:

     site    ADDRESS  BITS  LIBRARY  OFFSET  FUNCTION  FILE  LINE    once, before its first value
     value   ADDRESS  LARGEST                                        if it ran since the last CLEAR
     blocks  COUNT                                                   the work since the last REPORT
*/

#include "pub_tool_basics.h"

#include "pub_tool_aspacemgr.h"
#include "pub_tool_debuginfo.h"
#include "pub_tool_hashtable.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_options.h"
#include "pub_tool_seqmatch.h"
#include "pub_tool_tooliface.h"
#include "pub_tool_vkiscnums.h"
#include "pub_tool_xarray.h"

enum { CLEAR = 0x6b320001, REPORT = 0x6b320002 }; /* as in worker/trace.py */
enum { LANES = 8, NOT_RUN = -0x7fffffff - 1 };

typedef struct Site {
  struct Site *next; /* A VgHashTable's node starts with its link and its key. */
  Addr address;
  Int largest[LANES]; /* Signed, so that a -1 hides nothing. A scalar uses the first. */
  Int bits;
  Bool described;
} Site;

typedef enum { WATCHED, UNUSED, LOADER, OTHER } Role;

typedef struct File {
  struct File *next;
  UWord inode;
  Role role;
} File;

static XArray *patterns[OTHER];
static VgHashTable *files, *sites_by_address;
static XArray *sites; /* in the order in which they first ran */
static ULong blocks_run, blocks_reported;

/* ---- Which file some code belongs to ---- */

static Role role_of_path(const HChar *path) {
  for (Role role = 0; role < OTHER; role++)
    for (Word i = 0; i < VG_(sizeXA)(patterns[role]); i++)
      if (VG_(string_match)(*(const HChar **)VG_(indexXA)(patterns[role], i), path)) return role;
  return OTHER;
}

/* This is asked for every block of code, so each file is matched only once. */
static Role role_at(Addr address) {
  const NSegment *segment = VG_(am_find_nsegment)(address);
  const HChar *path = segment ? VG_(am_get_filename)(segment) : NULL;
  if (!path) return OTHER;
  File *file = VG_(HT_lookup)(files, segment->ino);
  if (!file) {
    file = VG_(malloc)("file", sizeof(File));
    *file = (File){.inode = segment->ino, .role = role_of_path(path)};
    VG_(HT_add_node)(files, file);
  }
  return file->role;
}

/* ---- Work that the core is spared. The linker's --wrap sends its calls here. ---- */

/* Reading the symbols and unwind tables of every library takes longer than all traced runs. */
ULong __real_vgPlain_di_notify_mmap(Addr address, Bool allow_own_files, Int fd);
ULong __wrap_vgPlain_di_notify_mmap(Addr address, Bool allow_own_files, Int fd) {
  if (role_at(address) != WATCHED) return 0;
  return __real_vgPlain_di_notify_mmap(address, allow_own_files, fd);
}

/* A type check of each translation, which only serves those who change a tool. */
void __wrap_sanityCheckIRSB(void) {}

/* ---- Code that is added to the program's. Valgrind runs one thread at a time. ---- */

static void forget(Site *site) {
  for (Int lane = 0; lane < LANES; lane++) site->largest[lane] = NOT_RUN;
}

static Site *site_at(Addr address, Int bits) {
  Site *site = VG_(HT_lookup)(sites_by_address, address);
  if (!site) {
    site = VG_(calloc)("site", 1, sizeof(Site));
    site->address = address;
    site->bits = bits;
    forget(site);
    VG_(HT_add_node)(sites_by_address, site);
    VG_(addToXA)(sites, &site);
  }
  return site;
}

static IRExpr *assign(IRSB *block, IRType type, IRExpr *value) {
  IRTemp temp = newIRTemp(block->tyenv, type);
  addStmtToIRSB(block, IRStmt_WrTmp(temp, value));
  return IRExpr_RdTmp(temp);
}

/* site->largest = max(site->largest, value), lane by lane. */
static void keep_largest(IRSB *block, Addr instruction, IRExpr *value) {
  IRType type = typeOfIRExpr(block->tyenv, value);
  Site *site = site_at(instruction, type == Ity_I16 ? 16 : 32);
  if (type == Ity_I16) {
    type = Ity_I32;
    value = assign(block, type, IRExpr_Unop(Iop_16Sto32, value));
  }
  IRExpr *slot = mkIRExpr_HWord((HWord)site->largest);
  IRExpr *old = assign(block, type, IRExpr_Load(Iend_LE, type, slot));
  IRExpr *larger;
  if (type == Ity_I32)
    larger = IRExpr_ITE(assign(block, Ity_I1, IRExpr_Binop(Iop_CmpLT32S, old, value)), value, old);
  else
    larger = IRExpr_Binop(type == Ity_V128 ? Iop_Max32Sx4 : Iop_Max32Sx8, old, value);
  addStmtToIRSB(block, IRStmt_Store(Iend_LE, slot, assign(block, type, larger)));
}

/* A block that only returns to its caller. */
static IRSB *just_return(IRSB *original, Int stack_pointer) {
  IRSB *block = deepCopyIRSBExceptStmts(original);
  IRExpr *top = assign(block, Ity_I64, IRExpr_Get(stack_pointer, Ity_I64));
  IRExpr *popped = assign(block, Ity_I64, IRExpr_Binop(Iop_Add64, top, mkIRExpr_HWord(8)));
  block->next = assign(block, Ity_I64, IRExpr_Load(Iend_LE, Ity_I64, top));
  block->jumpkind = Ijk_Ret;
  addStmtToIRSB(block, IRStmt_Put(stack_pointer, popped));
  return block;
}

/* ---- Which values are sites ---- */

static Bool is_32_bit_arithmetic(const IRExpr *expression) {
  switch (expression->tag == Iex_Binop ? expression->Iex.Binop.op : Iop_INVALID) {
    case Iop_Add32: case Iop_Sub32: case Iop_Mul32: case Iop_Shl32:
    case Iop_Add32x4: case Iop_Sub32x4: case Iop_Mul32x4: case Iop_ShlN32x4:
    case Iop_Add32x8: case Iop_Sub32x8: case Iop_Mul32x8: case Iop_ShlN32x8:
      return True;
    default:
      return False;
  }
}

static Bool is_64_bit_arithmetic(const IRExpr *expression) {
  IROp op = expression->tag == Iex_Binop ? expression->Iex.Binop.op : Iop_INVALID;
  return op == Iop_Add64 || op == Iop_Mul64 || op == Iop_Shl64;
}

/* A 32-bit `lea` or `shl` arrives as 64-bit arithmetic, whose result is then cut down. */
static Bool is_low_half_of(const IRExpr *wide, IRExpr *const *definitions,
                           const IRExpr *expression) {
  if (expression->tag != Iex_Unop || expression->Iex.Unop.op != Iop_64to32) return False;
  const IRExpr *whole = expression->Iex.Unop.arg;
  return wide && whole->tag == Iex_RdTmp && definitions[whole->Iex.RdTmp.tmp] == wide;
}

/* The 16-bit value that `atom` was widened from, if any. */
static IRExpr *narrow_origin(const IRSB *block, IRExpr *const *definitions, IRExpr *atom) {
  while (atom->tag == Iex_RdTmp) {
    if (typeOfIRExpr(block->tyenv, atom) == Ity_I16) return atom;
    const IRExpr *definition = definitions[atom->Iex.RdTmp.tmp];
    if (!definition || definition->tag != Iex_Unop) break;
    atom = definition->Iex.Unop.arg;
  }
  return NULL;
}

/* A compiler may store several 16-bit fields at once, after shifting and or-ing them together. */
static IRExpr *packed_field(const IRSB *block, IRExpr *const *definitions, const IRExpr *value) {
  IROp op = value->tag == Iex_Binop ? value->Iex.Binop.op : Iop_INVALID;
  if (op != Iop_Shl64 && op != Iop_Or64 && op != Iop_Or32) return NULL;
  IRExpr *left = value->Iex.Binop.arg1, *right = value->Iex.Binop.arg2;
  Bool by_whole_fields = right->tag == Iex_Const && right->Iex.Const.con->Ico.U8 % 16 == 0;
  if (op == Iop_Shl64 && !by_whole_fields) return NULL;
  return narrow_origin(block, definitions, left) ?: narrow_origin(block, definitions, right);
}

static IRSB *instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *host,
                        IRType guest_word, IRType host_word) {
  Role role = role_at(closure->readdr);
  /* What the loader calls is an initializer. Those of GPU libraries are a third of the start. */
  if (role == UNUSED && role_at(*(Addr *)VG_(get_SP)(closure->tid)) == LOADER)
    return just_return(in, layout->offset_SP);
  if (role != WATCHED) return in;

  IRSB *out = deepCopyIRSBExceptStmts(in);
  /* For each temporary, the expression that gave it its value, seen through plain copies. */
  IRExpr **definitions = VG_(calloc)("definitions", in->tyenv->types_used + 1, sizeof(IRExpr *));
  Addr instruction = 0;
  IRExpr *wide = NULL; /* this instruction's latest 64-bit arithmetic */
  for (Int i = 0; i < in->stmts_used; i++) {
    IRStmt *statement = in->stmts[i];
    addStmtToIRSB(out, statement);
    if (statement->tag == Ist_IMark) {
      instruction = statement->Ist.IMark.addr;
      wide = NULL;
    } else if (statement->tag == Ist_WrTmp) {
      IRTemp result = statement->Ist.WrTmp.tmp;
      IRExpr *value = statement->Ist.WrTmp.data;
      IRExpr *field = packed_field(in, definitions, value);
      definitions[result] = value->tag == Iex_RdTmp ? definitions[value->Iex.RdTmp.tmp] : value;
      if (field)
        keep_largest(out, instruction, field);
      else if (is_32_bit_arithmetic(value) || is_low_half_of(wide, definitions, value))
        keep_largest(out, instruction, IRExpr_RdTmp(result));
      else if (is_64_bit_arithmetic(value))
        wide = value;
    } else if (statement->tag == Ist_Store) {
      IRExpr *value = statement->Ist.Store.data;
      if (typeOfIRExpr(in->tyenv, value) == Ity_I16) keep_largest(out, instruction, value);
    }
  }
  VG_(free)(definitions);
  return out;
}

/* ---- Orders from the traced program ---- */

static void clear(void) {
  for (Word i = 0; i < VG_(sizeXA)(sites); i++) forget(*(Site **)VG_(indexXA)(sites, i));
}

static void describe(XArray *text, Site *site) {
  const NSegment *segment = VG_(am_find_nsegment)(site->address);
  const HChar *function, *file;
  UInt line;
  DiEpoch now = VG_(current_DiEpoch)();
  if (!VG_(get_filename_linenum)(now, site->address, &file, NULL, &line)) file = "", line = 0;
  if (!VG_(get_fnname)(now, site->address, &function)) function = "";
  VG_(xaprintf)(text, "site\t%lu\t%d\t%s\t%llu\t%s\t%s\t%u\n", site->address, site->bits,
                VG_(am_get_filename)(segment),
                (ULong)(site->address - segment->start + segment->offset), function, file, line);
  site->described = True;
}

static void report(Int fd) {
  XArray *text = VG_(newXA)(VG_(malloc), "report", VG_(free), sizeof(HChar));
  for (Word i = 0; i < VG_(sizeXA)(sites); i++) {
    Site *site = *(Site **)VG_(indexXA)(sites, i);
    Int largest = NOT_RUN;
    for (Int lane = 0; lane < LANES; lane++)
      if (site->largest[lane] > largest) largest = site->largest[lane];
    Bool unloaded = role_at(site->address) != WATCHED;
    if (largest == NOT_RUN || unloaded) continue;
    if (!site->described) describe(text, site);
    VG_(xaprintf)(text, "value\t%lu\t%d\n", site->address, largest);
  }
  VG_(xaprintf)(text, "blocks\t%llu\n", blocks_run - blocks_reported);
  blocks_reported = blocks_run;
  VG_(write)(fd, VG_(indexXA)(text, 0), VG_(sizeXA)(text));
  VG_(deleteXA)(text);
}

static void before_syscall(ThreadId thread, UInt number, UWord *arguments, UInt count) {
  if (number == __NR_lseek && arguments[1] == CLEAR) clear();
  if (number == __NR_lseek && arguments[1] == REPORT) report(arguments[0]);
}

static void count_blocks(ThreadId thread, ULong blocks) { blocks_run = blocks; }

/* ---- Registration ---- */

static Bool take_option(const HChar *option) {
  const HChar *pattern;
  if VG_STR_CLO(option, "--watch", pattern) VG_(addToXA)(patterns[WATCHED], &pattern);
  else if VG_STR_CLO(option, "--unused", pattern) VG_(addToXA)(patterns[UNUSED], &pattern);
  else if VG_STR_CLO(option, "--loader", pattern) VG_(addToXA)(patterns[LOADER], &pattern);
  else return False;
  return True;
}

static void nothing(void) {}
static void at_exit(Int status) {}
static void after_syscall(ThreadId thread, UInt number, UWord *arguments, UInt count, SysRes r) {}

static void register_tool(void) {
  VG_(details_name)("maxima");
  VG_(details_description)("the largest value of each narrow integer instruction");
  VG_(details_copyright_author)("Part of k2scale. GPL-2.0-or-later.");
  VG_(details_bug_reports_to)("k2scale's issue tracker");
  VG_(basic_tool_funcs)(nothing, instrument, at_exit);
  VG_(needs_command_line_options)(take_option, nothing, nothing);
  VG_(needs_syscall_wrapper)(before_syscall, after_syscall);
  VG_(track_stop_client_code)(count_blocks);
  for (Role role = 0; role < OTHER; role++)
    patterns[role] = VG_(newXA)(VG_(malloc), "patterns", VG_(free), sizeof(HChar *));
  sites = VG_(newXA)(VG_(malloc), "sites", VG_(free), sizeof(Site *));
  sites_by_address = VG_(HT_construct)("sites");
  files = VG_(HT_construct)("files");
}

VG_DETERMINE_INTERFACE_VERSION(register_tool)
