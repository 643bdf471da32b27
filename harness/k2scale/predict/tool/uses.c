/* Finds the points in a block of code, and adds the code that watches or arms them.

   SPDX-License-Identifier: GPL-2.0-or-later

   The block is as the disassembler left it: each instruction reads its operands from the
   registers and writes its result back, so a value that is replaced here reaches all later code.
   Valgrind runs one thread at a time, so the added code needs no lock.
*/

#include "tool.h"

/* How VEX numbers the instruction that last set the flags: four widths for each of these. */
typedef enum { ADD, SUB, LOGIC = 4, INC, DEC, UMUL = 11, SMUL } Setter;
/* The conditions of x86, less the bit that negates them. */
enum { OVERFLOW = 0, BELOW = 2, BELOW_EQUAL = 6, SIGN = 8, LESS = 12, LESS_EQUAL = 14 };

typedef struct {
  IRSB *out;
  Int originals; /* the number of temporaries that the block came with */
  IRExpr **definitions; /* of those */
  Addr instruction;
  Bool computes;      /* The instruction does arithmetic, or cuts a wider result. */
  Bool shifted;       /* Its shift was seen. VEX shifts once more, for the flags. */
  Bool has_lanes;     /* The block works on 32-bit lanes, so its stored vectors have them. */
  Int widths[16];     /* of the value that the block left in each register, in bytes */
  Point *holders[16]; /* The point that saw the 32 bits which are now in this register. */
  Point **carriers;   /* The same, for each original temporary. */
  Point *flag_sources[2]; /* The same, for the operands of the flags. */
  Point *products[16];  /* The point of the 64-bit product in this register, or of a sum with one. */
  Point *flags_product; /* The same, for the result that set the flags. */
  IRExpr *flags[3];   /* The setter and its two operands, if the block has set them. */
} Block;

/* A point's value as later code is to see it. The correction is NULL unless the point is armed. */
typedef struct { Point *point; IRExpr *value, *correction; } Watched;

/* ---- Expressions ---- */

IRExpr *assign(IRSB *block, IRExpr *value) {
  IRTemp temp = newIRTemp(block->tyenv, typeOfIRExpr(block->tyenv, value));
  addStmtToIRSB(block, IRStmt_WrTmp(temp, value));
  return IRExpr_RdTmp(temp);
}

static IRType type_of(const Block *block, const IRExpr *value) {
  return typeOfIRExpr(block->out->tyenv, value);
}

static Bool is_narrow(IRType type) { return type == Ity_I8 || type == Ity_I16 || type == Ity_I32; }
static Bool is_vector(IRType type) { return type == Ity_V128 || type == Ity_V256; }

static IRExpr *sign_extended(const Block *block, IRExpr *value) {
  switch (type_of(block, value)) {
    case Ity_I8: return IRExpr_Unop(Iop_8Sto64, value);
    case Ity_I16: return IRExpr_Unop(Iop_16Sto64, value);
    case Ity_I32: return IRExpr_Unop(Iop_32Sto64, value);
    case Ity_F64: return IRExpr_Unop(Iop_ReinterpF64asI64, value); /* Its order stays. */
    default: return value;
  }
}

static IRExpr *cut_to(Int bytes, IRExpr *wide) {
  IROp cut = bytes == 1 ? Iop_64to8 : bytes == 2 ? Iop_64to16 : Iop_64to32;
  return bytes == 8 ? wide : IRExpr_Unop(cut, wide);
}

static IROp op_of(const IRExpr *value) {
  if (value->tag == Iex_Unop) return value->Iex.Unop.op;
  return value->tag == Iex_Binop ? value->Iex.Binop.op : Iop_INVALID;
}

static Bool extends_with_zeros(IROp op) {
  return op == Iop_8Uto16 || op == Iop_8Uto32 || op == Iop_8Uto64 || op == Iop_16Uto32 ||
         op == Iop_16Uto64 || op == Iop_32Uto64;
}

static IRExpr *origin(const Block *block, IRExpr *value) {
  while (value->tag == Iex_RdTmp && value->Iex.RdTmp.tmp < block->originals &&
         block->definitions[value->Iex.RdTmp.tmp])
    value = block->definitions[value->Iex.RdTmp.tmp];
  return value;
}

static Bool is_constant(const Block *block, IRExpr *value, Long *constant) {
  value = origin(block, value);
  /* A shift's amount is masked, which changes none that a compiler writes. */
  if (op_of(value) == Iop_And8 && value->Iex.Binop.arg2->tag == Iex_Const)
    return is_constant(block, value->Iex.Binop.arg1, constant);
  if (extends_with_zeros(op_of(value))) return is_constant(block, value->Iex.Unop.arg, constant);
  if (value->tag != Iex_Const) return False;
  const IRConst *number = value->Iex.Const.con;
  *constant = number->tag == Ico_U8    ? (Char)number->Ico.U8
              : number->tag == Ico_U16 ? (Short)number->Ico.U16
              : number->tag == Ico_U32 ? (Int)number->Ico.U32
                                       : number->Ico.U64;
  return True;
}

/* The number of a general register, or -1. */
static Int register_at(Int offset) {
  Bool is_general = offset >= REGISTER(RAX) && offset <= REGISTER(R15) && offset % 8 == 0;
  return is_general ? (offset - REGISTER(RAX)) / 8 : -1;
}

/* The point that has already seen these 32 bits, if any. */
static Point *source_of(const Block *block, const IRExpr *value) {
  if (value->tag == Iex_RdTmp)
    return value->Iex.RdTmp.tmp < block->originals ? block->carriers[value->Iex.RdTmp.tmp] : NULL;
  if (op_of(value) != Iop_64to32) return NULL;
  const IRExpr *whole = value->Iex.Unop.arg;
  if (whole->tag != Iex_Get) return NULL;
  Int offset = whole->Iex.Get.offset, number = register_at(offset);
  if (offset == REGISTER(CC_DEP1) || offset == REGISTER(CC_DEP2))
    return block->flag_sources[offset == REGISTER(CC_DEP2)];
  return number < 0 ? NULL : block->holders[number];
}

/* ---- The added code ---- */

static IRExpr *load(IRType type, const void *address) {
  return IRExpr_Load(Iend_LE, type, mkIRExpr_HWord((HWord)address));
}

static void store(Block *block, void *address, IRExpr *value) {
  addStmtToIRSB(block->out, IRStmt_Store(Iend_LE, mkIRExpr_HWord((HWord)address), value));
}

static void store_if(Block *block, Long *address, IRExpr *condition, IRExpr *value) {
  IRExpr *cell = mkIRExpr_HWord((HWord)address);
  addStmtToIRSB(block->out, IRStmt_StoreG(Iend_LE, cell, value, condition));
}

static void keep_range(Block *block, Point *point, IRExpr *value) {
  IRType type = type_of(block, value);
  if (is_vector(type)) {
    IROp min = type == Ity_V128 ? Iop_Min32Sx4 : Iop_Min32Sx8;
    IROp max = type == Ity_V128 ? Iop_Max32Sx4 : Iop_Max32Sx8;
    store(block, point->lane_lows, IRExpr_Binop(min, load(type, point->lane_lows), value));
    store(block, point->lane_highs, IRExpr_Binop(max, load(type, point->lane_highs), value));
    return;
  }
  value = assign(block->out, sign_extended(block, value));
  IRExpr *high = load(Ity_I64, &point->high), *low = load(Ity_I64, &point->low);
  store_if(block, &point->high, IRExpr_Binop(Iop_CmpLT64S, high, value), value);
  if (point->use == GUARD) return; /* A guard is only followed upward. */
  store_if(block, &point->low, IRExpr_Binop(Iop_CmpLT64S, value, low), value);
}

/* A call that may read and change the registers, which it gets as its first argument. */
static IRDirty *call_with_registers(const HChar *name, void *function) {
  IRDirty *call = unsafeIRDirty_0_N(0, name, function, mkIRExprVec_1(IRExpr_GSPTR()));
  call->nFxState = 1;
  VG_(memset)(call->fxState, 0, sizeof call->fxState);
  call->fxState[0].fx = Ifx_Modify;
  call->fxState[0].offset = REGISTER(RAX);
  call->fxState[0].size = REGISTER(RIP) + 8 - REGISTER(RAX);
  return call;
}

/* The block, with such a call before its instruction at `address`. */
IRSB *call_first(IRSB *in, Addr address, const HChar *name, void *function) {
  IRSB *out = deepCopyIRSBExceptStmts(in);
  for (Int i = 0; i < in->stmts_used; i++) {
    addStmtToIRSB(out, in->stmts[i]);
    if (in->stmts[i]->tag == Ist_IMark && in->stmts[i]->Ist.IMark.addr == address)
      addStmtToIRSB(out, IRStmt_Dirty(call_with_registers(name, function)));
  }
  return out;
}

/* `cell` is as for `rehearse`. */
static Watched watch_at(Block *block, IRExpr *value, Use use, Side side, IRExpr *cell) {
  IRType type = type_of(block, value);
  Int bits = is_vector(type) ? 32 : 8 * sizeofIRType(type);
  UWord key = key_at(block->instruction, bits, use, side);
  Bool is_new = !find_point(key);
  Point *point = point_of(key, block->instruction, bits, use);
  arm_other_point(point, is_new);
  point->is_float = type == Ity_F64;
  point->made |= block->computes && (use == HELD || use == STORED);
  Point *source = source_of(block, value);
  IRExpr *loaded = origin(block, value);
  value = assign(block->out, value);
  Armed *armed = find_armed(key);
  if (!armed) {
    /* Most values are only passed on, and watching each again would halve the speed. */
    if (source) point->source = source;
    else keep_range(block, point, value);
    return (Watched){point, value, NULL};
  }
  armed->point = point;
  store(block, &armed->value, value);
  /* The stack is unwound from here. */
  addStmtToIRSB(block->out, IRStmt_Put(REGISTER(RIP), mkIRExpr_HWord(block->instruction)));
  IRDirty *call = call_with_registers("rehearse", rehearse);
  IRExpr *lanes = mkIRExpr_HWord(8 * sizeofIRType(type) / bits);
  IRExpr *address = loaded->tag == Iex_Load ? loaded->Iex.Load.addr : mkIRExpr_HWord(0);
  cell = cell ? sign_extended(block, cell) : mkIRExpr_HWord(0);
  call->args = mkIRExprVec_4(mkIRExpr_HWord((HWord)armed), lanes, cell, address);
  addStmtToIRSB(block->out, IRStmt_Dirty(call));
  return (Watched){point, assign(block->out, load(type, &armed->value)),
                   assign(block->out, load(Ity_I64, &armed->correction))};
}

static Watched watch(Block *block, IRExpr *value, Use use) {
  return watch_at(block, value, use, ALONE, NULL);
}

/* ---- Values of 64 bits ---- */

/* It stands in for a large odd constant. A hash or a division multiplies by one; a unit is round. */
static Point scrambler = {.is_exempt = True};

static Point *product_in(const Block *block, IRExpr *value);

static Point *hash_in(const Block *block, IRExpr *value) {
  Point *product = product_in(block, value);
  return product && product->is_exempt && product != &scrambler ? product : NULL;
}

/* The product that is a part of this value, if any. One that is exempt prevails. */
static Point *product_in(const Block *block, IRExpr *value) {
  Long constant;
  value = origin(block, value);
  if (type_of(block, value) != Ity_I64) return NULL;
  if (is_constant(block, value, &constant)) {
    if (op_of(value) == Iop_32Uto64) constant = (UInt)constant;
    return constant & 1 && constant != (Int)constant ? &scrambler : NULL;
  }
  if (value->tag == Iex_Get) {
    Int number = register_at(value->Iex.Get.offset);
    return number < 0 ? NULL : block->products[number];
  }
  switch (op_of(value)) {
    case Iop_Mul64: case Iop_Add64: case Iop_Sub64: case Iop_Shl64: case Iop_Or64: {
      Point *left = product_in(block, value->Iex.Binop.arg1);
      Point *right = product_in(block, value->Iex.Binop.arg2);
      return right && (right->is_exempt || !left) ? right : left;
    }
    /* The steps that take a hash modulo a constant stop growing when the hash wraps. */
    case Iop_Shr64: case Iop_Sar64:
      return is_constant(block, value->Iex.Binop.arg2, &constant) && constant < 32
                 ? hash_in(block, value->Iex.Binop.arg1) : NULL;
    case Iop_128HIto64: {
      IRExpr *whole = origin(block, value->Iex.Unop.arg);
      if (op_of(whole) != Iop_MullU64 && op_of(whole) != Iop_MullS64) return NULL;
      return hash_in(block, whole->Iex.Binop.arg1) ?: hash_in(block, whole->Iex.Binop.arg2);
    }
    default:
      return NULL;
  }
}

static Bool is_variable(const Block *block, IRExpr *value) {
  return origin(block, value)->tag == Iex_Get || origin(block, value)->tag == Iex_Load;
}

/* Watches a product, and what is made of one. A compiler may turn a loop's product into a running
   sum, so the sum of two variables is watched too. Returns the product that the value holds. */
static Point *watch_wide(Block *block, IRExpr **value, Use use) {
  IRExpr *whole = origin(block, *value);
  Point *product = product_in(block, whole);
  Bool multiplies = op_of(whole) == Iop_Mul64;
  Bool adds = op_of(whole) == Iop_Add64 && is_variable(block, whole->Iex.Binop.arg1) &&
              is_variable(block, whole->Iex.Binop.arg2);
  if (!multiplies && !adds && !(product && whole->tag == Iex_Binop)) return product;
  Watched wide = watch(block, *value, use);
  *value = wide.value;
  wide.point->made = True;
  wide.point->is_exempt |= product && product->is_exempt;
  if (!block->flags_product) block->flags_product = wide.point;
  return multiplies || product ? wide.point : NULL;
}

/* Only a rehearsal pays for this. `cell` is as for `use_wide`. */
static IRExpr *wide_use(Block *block, IRExpr *value, Use use, IRExpr *cell) {
  if (!follows_wide) return value;
  IRTemp seen = newIRTemp(block->out->tyenv, Ity_I64);
  IRExpr **arguments = mkIRExprVec_3(value, mkIRExpr_HWord(use), cell ? cell : mkIRExpr_HWord(0));
  addStmtToIRSB(block->out, IRStmt_Dirty(unsafeIRDirty_1_N(seen, 0, "use", use_wide, arguments)));
  return IRExpr_RdTmp(seen);
}

/* A compiler copies wide values in pairs or in fours. */
static void note_stored_lanes(Block *block, IRExpr *cell, IRExpr *vector) {
  static const IROp of_two[] = {Iop_V128to64, Iop_V128HIto64};
  static const IROp of_four[] = {Iop_V256to64_0, Iop_V256to64_1, Iop_V256to64_2, Iop_V256to64_3};
  Int lanes = sizeofIRType(type_of(block, vector)) / 8;
  for (Int lane = 0; lane < lanes; lane++)
    wide_use(block, IRExpr_Unop((lanes == 2 ? of_two : of_four)[lane], vector), STORED,
             IRExpr_Binop(Iop_Add64, cell, mkIRExpr_HWord(8 * lane)));
}

/* A division, or a product of 128 bits. A dividend got its upper half from the instruction before. */
static void watch_double_width(Block *block, IRExpr *operation) {
  IRExpr **left = &operation->Iex.Binop.arg1, **right = &operation->Iex.Binop.arg2;
  IROp op = op_of(operation);
  Use use = op == Iop_MullS64 || op == Iop_DivModS128to64 ? SIGNED : UNSIGNED;
  Bool divides = type_of(block, *left) == Ity_I128;
  IRExpr *low = wide_use(block, divides ? IRExpr_Unop(Iop_128to64, *left) : *left, use, NULL);
  *left = divides ? IRExpr_Binop(Iop_64HLto128, IRExpr_Unop(Iop_128HIto64, *left), low) : low;
  *right = wide_use(block, *right, use, NULL);
}

/* ---- Which values are points ---- */

static IRExpr *widening(Block *block, IROp op, Watched narrow) {
  IRExpr *wide = IRExpr_Unop(op, narrow.value);
  if (!narrow.correction) return wide;
  Int bytes = sizeofIRType(type_of(block, wide));
  IROp add = bytes == 8 ? Iop_Add64 : bytes == 4 ? Iop_Add32 : Iop_Add16;
  return IRExpr_Binop(add, wide, cut_to(bytes, narrow.correction));
}

static void watch_operands(Block *block, IRExpr *operation, Use use) {
  IRExpr **operands[] = {&operation->Iex.Binop.arg1, &operation->Iex.Binop.arg2};
  Bool compares = use == GUARD;
  Watched left = watch_at(block, *operands[0], use, LEFT, compares ? *operands[1] : NULL);
  Watched right = watch_at(block, *operands[1], use, RIGHT, compares ? *operands[0] : NULL);
  *operands[0] = left.value, *operands[1] = right.value;
  if (compares) left.point->rival = right.point, right.point->rival = left.point;
}

/* VEX widens a narrow operand to shift it. */
static void watch_right_shift(Block *block, IRExpr *shift) {
  IRExpr **operand = &shift->Iex.Binop.arg1, *source = origin(block, *operand);
  Long amount = 0;
  is_constant(block, shift->Iex.Binop.arg2, &amount);
  if (extends_with_zeros(op_of(source))) {
    IRExpr *narrow = source->Iex.Unop.arg;
    Bool takes_sign = amount == 8 * sizeofIRType(type_of(block, narrow)) - 1;
    narrow = watch(block, narrow, takes_sign ? SIGNED : UNSIGNED).value;
    *operand = IRExpr_Unop(op_of(source), narrow);
  } else if (amount == 31 || amount == 32) { /* It may ask whether the value fits in 32 bits. */
    Watched wide = watch(block, *operand, GUARD);
    wide.point->limit = (1LL << amount) - 1;
    *operand = wide.value;
  }
}

/* The upper half of a product is what divides a narrow value by a constant, and cannot overflow. */
static void watch_wide_shift(Block *block, IRExpr *shift, Use use) {
  IRExpr **operand = &shift->Iex.Binop.arg1;
  Point *product = product_in(block, *operand);
  Long amount = 0;
  is_constant(block, shift->Iex.Binop.arg2, &amount);
  if (product && amount >= 32 && amount < 63) product->is_exempt = True;
  if (use == UNSIGNED && !block->shifted) watch_right_shift(block, shift);
  if (origin(block, *operand)->tag != Iex_Unop) *operand = wide_use(block, *operand, use, NULL);
}

/* `operands` are those of the flags, as the call for a condition has them. */
static void watch_comparison(Block *block, IRExpr **operands, Int bytes, Use use) {
  Point *points[2] = {NULL, NULL};
  Long constant = 0;
  for (Int i = 0; i < 2; i++) {
    if (is_constant(block, block->flags[1 + i], &constant)) continue;
    IRExpr *other = cut_to(bytes, operands[1 - i]);
    Watched operand = watch_at(block, cut_to(bytes, operands[i]), use, LEFT + i, other);
    if (operand.correction) operands[i] = sign_extended(block, operand.value);
    points[i] = operand.point;
  }
  for (Int i = 0; i < 2; i++)
    if (points[i]) points[i]->rival = points[1 - i], points[i]->limit = constant;
}

static IRExpr *watch_condition(Block *block, IRExpr *call) {
  IRExpr **arguments = call->Iex.CCall.args, **operands = arguments + 2;
  Long condition, number;
  if (!is_constant(block, arguments[0], &condition) || !block->flags[0] ||
      !is_constant(block, block->flags[0], &number) || !number)
    return call;
  condition &= ~1;
  Setter setter = (number - 1) / 4;
  Int bytes = 1 << (number - 1) % 4;
  Bool is_signed = condition == LESS || condition == LESS_EQUAL;
  if (setter == SUB && (is_signed || condition == BELOW || condition == BELOW_EQUAL)) {
    watch_comparison(block, operands, bytes, bytes == 8 ? GUARD : is_signed ? SIGNED : UNSIGNED);
    for (Int i = 0; bytes == 8 && i < 2; i++)
      operands[i] = wide_use(block, operands[i], is_signed ? SIGNED : UNSIGNED, NULL);
    return call;
  }
  Bool is_product = setter == UMUL || setter == SMUL;
  Bool keeps_result = setter == LOGIC || setter == INC || setter == DEC;
  Bool tests_overflow = condition == OVERFLOW || (condition == BELOW && !keeps_result);
  if (bytes == 8 && tests_overflow && block->flags_product) block->flags_product->is_exempt = True;
  if (bytes == 8 && keeps_result && (is_signed || condition == SIGN))
    operands[0] = wide_use(block, operands[0], SIGNED, NULL);
  if (bytes == 8 || !(is_product || keeps_result || setter <= SUB)) return call;
  IROp op = is_product ? Iop_Mul64 : setter == ADD ? Iop_Add64 : Iop_Sub64;
  IRExpr *whole = keeps_result ? operands[0] : IRExpr_Binop(op, operands[0], operands[1]);
  if (tests_overflow) {
    Watched result = watch(block, cut_to(bytes, whole), GUARD);
    Bool has_sign = condition == OVERFLOW && setter != UMUL;
    result.point->limit = (1LL << (8 * bytes - has_sign)) - 1;
    return result.correction ? IRExpr_Binop(Iop_Xor64, call, result.correction) : call;
  }
  if ((is_signed || condition == SIGN) && !is_product) {
    Watched result = watch(block, cut_to(bytes, whole), SIGNED);
    if (!result.correction) return call;
    IRExpr *change = IRExpr_Binop(Iop_Sub64, sign_extended(block, result.value), whole);
    operands[0] = IRExpr_Binop(Iop_Add64, operands[0], change);
  }
  return call;
}

/* Whether `value` is only a part of what the block left in the register that `get` reads. */
static Bool is_cut(const Block *block, const IRExpr *get, const IRExpr *value) {
  Int number = register_at(get->Iex.Get.offset);
  return number >= 0 && block->widths[number] > sizeofIRType(type_of(block, value));
}

static IRExpr *watch_unary(Block *block, IRExpr *value) {
  IRExpr **operand = &value->Iex.Unop.arg;
  switch (value->Iex.Unop.op) {
    case Iop_8Sto16: case Iop_8Sto32: case Iop_8Sto64:
    case Iop_16Sto32: case Iop_16Sto64: case Iop_32Sto64:
      return widening(block, value->Iex.Unop.op, watch(block, *operand, SIGNED));
    case Iop_I32StoF64:
      *operand = watch(block, *operand, SIGNED).value;
      return value;
    case Iop_64to8: case Iop_64to16: case Iop_64to32:
      /* A narrow `lea` or shift arrives as a wide one that is cut. */
      block->computes |= (*operand)->tag != Iex_Get || is_cut(block, *operand, value);
      return value;
    default:
      return value;
  }
}

static IRExpr *watch_binary(Block *block, IRExpr *value) {
  IRExpr **left = &value->Iex.Binop.arg1, **right = &value->Iex.Binop.arg2;
  switch (value->Iex.Binop.op) {
    case Iop_Add8: case Iop_Add16: case Iop_Add32: case Iop_Sub8: case Iop_Sub16: case Iop_Sub32:
    case Iop_Mul16: case Iop_Mul32: case Iop_Shl32:
      block->computes = True;
      return value;
    case Iop_F64toI32S:
      block->computes = block->has_lanes = True;
      return value;
    case Iop_Add32x4: case Iop_Sub32x4: case Iop_Mul32x4: case Iop_ShlN32x4:
    case Iop_Add32x8: case Iop_Sub32x8: case Iop_Mul32x8: case Iop_ShlN32x8:
      block->computes = block->has_lanes = True;
      return watch(block, value, HELD).value;
    case Iop_InterleaveLO32x4: case Iop_32HLto64: case Iop_Perm32x8: /* as in a cut of each lane */
      block->has_lanes = True;
      return value;
    case Iop_MullU32: /* SSE2 multiplies lanes with this, and then drops the upper halves. */
      block->computes = True;
      watch_operands(block, value, UNSIGNED);
      watch(block, IRExpr_Unop(Iop_64to32, value), HELD);
      return value;
    case Iop_MullS32: case Iop_CmpGT32Sx4: case Iop_CmpGT32Sx8:
    case Iop_Max32Sx4: case Iop_Max32Sx8: case Iop_Min32Sx4: case Iop_Min32Sx8:
      watch_operands(block, value, SIGNED);
      return value;
    case Iop_Sar32: case Iop_SarN32x4: case Iop_SarN32x8:
      *left = watch(block, *left, SIGNED).value;
      return value;
    case Iop_Shr32:
      *left = watch(block, *left, UNSIGNED).value;
      return value;
    case Iop_Shr64:
      watch_wide_shift(block, value, UNSIGNED);
      block->shifted = True;
      return value;
    case Iop_Sar64:
      watch_wide_shift(block, value, SIGNED);
      return value;
    case Iop_MullS64: case Iop_MullU64: case Iop_DivModS128to64: case Iop_DivModU128to64:
      if (follows_wide) watch_double_width(block, value);
      return value;
    case Iop_I64StoF64:
      *right = wide_use(block, *right, SIGNED, NULL);
      return value;
    case Iop_DivModS64to32: /* Its dividend was widened by the instruction before. */
    case Iop_I32StoF32x4: case Iop_I32StoF32x8:
      *right = watch(block, *right, SIGNED).value;
      return value;
    case Iop_DivModU64to32: {
      IRExpr *low = watch_at(block, IRExpr_Unop(Iop_64to32, *left), UNSIGNED, LEFT, NULL).value;
      *left = IRExpr_Binop(Iop_32HLto64, IRExpr_Unop(Iop_64HIto32, *left), low);
      *right = watch(block, *right, UNSIGNED).value;
      return value;
    }
    case Iop_CmpF64: /* A float cannot hold the end of a 32-bit range, but a double can. */
      if (op_of(origin(block, *left)) != Iop_F32toF64) watch_operands(block, value, GUARD);
      return value;
    default:
      return value;
  }
}

/* The expression with its points watched, innermost first. It is changed in place. */
static IRExpr *visit(Block *block, IRExpr *value) {
  switch (value->tag) {
    case Iex_Unop:
      value->Iex.Unop.arg = visit(block, value->Iex.Unop.arg);
      return watch_unary(block, value);
    case Iex_Binop:
      value->Iex.Binop.arg1 = visit(block, value->Iex.Binop.arg1);
      value->Iex.Binop.arg2 = visit(block, value->Iex.Binop.arg2);
      return watch_binary(block, value);
    case Iex_Get:
      block->computes |= is_cut(block, value, value);
      return value;
    case Iex_ITE:
      value->Iex.ITE.cond = visit(block, value->Iex.ITE.cond);
      return value;
    case Iex_CCall:
      if (VG_(strcmp)(value->Iex.CCall.cee->name, "amd64g_calculate_condition")) return value;
      return watch_condition(block, value);
    default:
      return value;
  }
}

static IRExpr *watch_register(Block *block, Int number, IRExpr *value, Point **holder) {
  IROp op = op_of(value);
  Long constant;
  Bool is_whole = type_of(block, value) == Ity_I64;
  block->widths[number] = op == Iop_32Sto64 ? 4 : 8;
  if ((is_whole && !extends_with_zeros(op)) || is_constant(block, value, &constant)) return value;
  IRExpr *narrow = is_whole ? value->Iex.Unop.arg : value;
  if (op_of(origin(block, narrow)) == Iop_1Uto8) return value;
  Bool twice = is_whole && extends_with_zeros(op_of(narrow)); /* as `movzwl` does */
  Watched held = watch(block, twice ? narrow->Iex.Unop.arg : narrow, HELD);
  held.point->returned = number == 0;
  block->widths[number] = held.point->bits / 8;
  if (op == Iop_32Uto64 && !twice) *holder = held.point;
  if (twice) return IRExpr_Unop(op, widening(block, op_of(narrow), held));
  return is_whole ? widening(block, op, held) : held.value;
}

static void watch_put(Block *block, IRStmt *statement) {
  Int offset = statement->Ist.Put.offset;
  IRExpr **value = &statement->Ist.Put.data;
  if (offset >= REGISTER(CC_OP) && offset <= REGISTER(CC_DEP2)) {
    block->flags[(offset - REGISTER(CC_OP)) / 8] = *value;
    block->flags_product = NULL;
    if (offset != REGISTER(CC_OP))
      block->flag_sources[offset == REGISTER(CC_DEP2)] =
          op_of(*value) == Iop_32Uto64 ? source_of(block, (*value)->Iex.Unop.arg) : NULL;
    if (op_of(*value) == Iop_And64) *value = visit(block, *value); /* that of a float's test */
    return;
  }
  *value = visit(block, *value);
  Int number = register_at(offset & ~7);
  Point *holder = NULL, *product = NULL;
  if (register_at(offset) >= 0) {
    product = watch_wide(block, value, HELD);
    *value = watch_register(block, number, *value, &holder);
  }
  if (number >= 0) block->holders[number] = holder, block->products[number] = product;
}

static IRExpr *watch_store(Block *block, IRExpr *cell, IRExpr *value) {
  value = visit(block, value);
  IRType type = type_of(block, value);
  if (type == Ity_I64) {
    watch_wide(block, &value, STORED);
    return wide_use(block, value, STORED, cell);
  }
  if (is_vector(type) && follows_wide) note_stored_lanes(block, cell, value);
  Long constant;
  Bool has_integers = is_narrow(type) || (is_vector(type) && block->has_lanes);
  if (!has_integers || is_constant(block, value, &constant)) return value;
  return watch_at(block, value, STORED, ALONE, cell).value;
}

static void watch_statement(Block *block, IRStmt *statement) {
  switch (statement->tag) {
    case Ist_IMark:
      block->instruction = statement->Ist.IMark.addr;
      block->computes = block->shifted = False;
      break;
    case Ist_WrTmp:
      block->definitions[statement->Ist.WrTmp.tmp] = statement->Ist.WrTmp.data;
      block->carriers[statement->Ist.WrTmp.tmp] = source_of(block, statement->Ist.WrTmp.data);
      statement->Ist.WrTmp.data = visit(block, statement->Ist.WrTmp.data);
      break;
    case Ist_Put:
      watch_put(block, statement);
      break;
    case Ist_Store:
      statement->Ist.Store.data =
          watch_store(block, statement->Ist.Store.addr, statement->Ist.Store.data);
      break;
    case Ist_CAS: {
      IRCAS *swap = statement->Ist.CAS.details;
      swap->dataLo = watch_store(block, swap->addr, swap->dataLo);
      break;
    }
    case Ist_Exit:
      statement->Ist.Exit.guard = visit(block, statement->Ist.Exit.guard);
      break;
    case Ist_Dirty: /* It may write to any register. */
      VG_(memset)(block->holders, 0, sizeof block->holders);
      break;
    default:
      break;
  }
}

IRSB *watch_uses(IRSB *in) {
  Block block = {.out = deepCopyIRSBExceptStmts(in)};
  block.originals = in->tyenv->types_used;
  block.definitions = VG_(calloc)("definitions", block.originals + 1, sizeof(IRExpr *));
  block.carriers = VG_(calloc)("carriers", block.originals + 1, sizeof(Point *));
  for (Int i = 0; i < in->stmts_used; i++) {
    IRStmt *statement = deepCopyIRStmt(in->stmts[i]);
    watch_statement(&block, statement);
    addStmtToIRSB(block.out, statement);
  }
  VG_(free)(block.definitions);
  VG_(free)(block.carriers);
  if (in->jumpkind == Ijk_Ret) {
    IRDirty *call = call_with_registers("leave_library", leave_library);
    call->guard = IRExpr_Binop(Iop_CmpNE8, load(Ity_I8, &leaving), IRExpr_Const(IRConst_U8(0)));
    addStmtToIRSB(block.out, IRStmt_Dirty(call));
  }
  return block.out;
}
