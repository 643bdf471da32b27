/* Keeps a rehearsal from changing any file: its system calls go to a copy-on-write shadow.

   SPDX-License-Identifier: GPL-2.0-or-later

   A layer mirrors the whole file system. It begins as one placeholder, a marked symbolic link to
   the layer below or to the real root. Before a path is written, each folder on the way becomes a
   real one that holds a placeholder for each entry, and the file itself becomes a copy. So the
   kernel does the rest, and needs no privileges. What no copy can contain ends the process.
*/

#include "tool.h"

#define MARK "/././."
enum { LARGEST_COPY = 1 << 30, MOST_LINKS = 40, NONE = -1, ALWAYS = -2 };
enum { O_NOFOLLOW = 0400000, AT_SYMLINK_FOLLOW = 0x400, DT_UNKNOWN = 0, DT_LNK = 10 };

typedef HChar Path[VKI_PATH_MAX];

typedef enum {
  READ,
  OPEN,     /* Its flags make it one of the next two, or the first. */
  WRITE,
  TRUNCATE, /* a write that needs none of the contents */
  ALTER,    /* attributes, or a further name for the same contents */
  RELINK,   /* the name is made, moved or removed */
} Intent;

/* The places of a call's arguments. `flags` say if a last link is followed, or are NONE or ALWAYS. */
typedef struct { Int number, folder, path, flags; Intent intent; } PathArgument;

static const PathArgument path_arguments[] = {
  {__NR_open, NONE, 0, 1, OPEN},                {__NR_openat, 0, 1, 2, OPEN},
  {__NR_creat, NONE, 0, ALWAYS, TRUNCATE},      {__NR_truncate, NONE, 0, ALWAYS, ALTER},
  {__NR_stat, NONE, 0, ALWAYS, READ},           {__NR_lstat, NONE, 0, NONE, READ},
  {__NR_newfstatat, 0, 1, 3, READ},             {__NR_statx, 0, 1, 2, READ},
  {__NR_access, NONE, 0, ALWAYS, READ},         {__NR_faccessat, 0, 1, ALWAYS, READ},
  {__NR_faccessat2, 0, 1, 3, READ},             {__NR_statfs, NONE, 0, ALWAYS, READ},
  {__NR_readlink, NONE, 0, NONE, READ},         {__NR_readlinkat, 0, 1, NONE, READ},
  {__NR_getxattr, NONE, 0, ALWAYS, READ},       {__NR_lgetxattr, NONE, 0, NONE, READ},
  {__NR_listxattr, NONE, 0, ALWAYS, READ},      {__NR_llistxattr, NONE, 0, NONE, READ},
  {__NR_chdir, NONE, 0, ALWAYS, READ},          {__NR_execve, NONE, 0, ALWAYS, READ},
  {__NR_mkdir, NONE, 0, NONE, RELINK},          {__NR_mkdirat, 0, 1, NONE, RELINK},
  {__NR_mknod, NONE, 0, NONE, RELINK},          {__NR_mknodat, 0, 1, NONE, RELINK},
  {__NR_unlink, NONE, 0, NONE, RELINK},         {__NR_unlinkat, 0, 1, NONE, RELINK},
  {__NR_symlink, NONE, 1, NONE, RELINK},        {__NR_symlinkat, 1, 2, NONE, RELINK},
  {__NR_rename, NONE, 0, NONE, RELINK},         {__NR_rename, NONE, 1, NONE, RELINK},
  {__NR_renameat, 0, 1, NONE, RELINK},          {__NR_renameat, 2, 3, NONE, RELINK},
  {__NR_renameat2, 0, 1, NONE, RELINK},         {__NR_renameat2, 2, 3, NONE, RELINK},
  {__NR_link, NONE, 0, NONE, ALTER},            {__NR_link, NONE, 1, NONE, RELINK},
  {__NR_linkat, 0, 1, 4, ALTER},                {__NR_linkat, 2, 3, NONE, RELINK},
  {__NR_rmdir, NONE, 0, NONE, RELINK},          {__NR_chmod, NONE, 0, ALWAYS, ALTER},
  {__NR_fchmodat, 0, 1, ALWAYS, ALTER},         {__NR_fchmodat2, 0, 1, 3, ALTER},
  {__NR_chown, NONE, 0, ALWAYS, ALTER},         {__NR_lchown, NONE, 0, NONE, ALTER},
  {__NR_fchownat, 0, 1, 4, ALTER},              {__NR_utimensat, 0, 1, 3, ALTER},
  {__NR_utime, NONE, 0, ALWAYS, ALTER},         {__NR_utimes, NONE, 0, ALWAYS, ALTER},
  {__NR_futimesat, 0, 1, ALWAYS, ALTER},        {__NR_fchmod, 0, NONE, NONE, ALTER},
  {__NR_setxattr, NONE, 0, ALWAYS, ALTER},      {__NR_lsetxattr, NONE, 0, NONE, ALTER},
  {__NR_removexattr, NONE, 0, ALWAYS, ALTER},   {__NR_lremovexattr, NONE, 0, NONE, ALTER},
  {__NR_fsetxattr, 0, NONE, NONE, ALTER},       {__NR_fremovexattr, 0, NONE, NONE, ALTER},
  {__NR_fchown, 0, NONE, NONE, ALTER},
};
static const Int argument_registers[] = {REGISTER(RDI), REGISTER(RSI), REGISTER(RDX), REGISTER(R10),
                                         REGISTER(R8)};

static Path layers;       /* the folder that holds them all, with a slash */
static Path layer, root;  /* The top layer's folder holds its root. Both are empty without one. */
static Path *redirected;  /* two for each thread, in the program's own memory */
static Bool is_confined;

/* ---- The kernel. An error comes back as a negative number. ---- */

static Long call(Long number, UWord a, UWord b, UWord c, UWord d) {
  register UWord fourth __asm__("r10") = d, fifth __asm__("r8") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth)
                   : "rcx", "r11", "memory");
  return number;
}
#define CALL(name, a, b, c, d) call(__NR_##name, (UWord)(a), (UWord)(b), (UWord)(c), (UWord)(d))

static Long must(Long result) {
  if (result < 0) block_rehearsal(UNCOPIED_FILE);
  return result;
}

static void join(Path out, const HChar *first, const HChar *second, const HChar *third) {
  if (VG_(strlen)(first) + VG_(strlen)(second) + VG_(strlen)(third) >= sizeof(Path)) must(-1);
  Path joined;
  VG_(sprintf)(joined, "%s%s%s", first, second, third);
  VG_(strcpy)(out, joined);
}

static Bool starts_with(const HChar *text, const HChar *start) {
  return !VG_(strncmp)(text, start, VG_(strlen)(start));
}

static Bool read_link(const HChar *path, Path target) {
  Long length = CALL(readlink, path, target, sizeof(Path) - 1, 0);
  if (length >= 0) target[length] = 0;
  return length >= 0;
}

static Bool read_descriptor(Int fd, Path target) {
  HChar link[32] = "/proc/self/cwd";
  if (fd != VKI_AT_FDCWD) VG_(sprintf)(link, "/proc/self/fd/%d", fd);
  return read_link(link, target);
}

/* ---- Names are paths as the program knows them, with no link or dot on the way. ---- */

/* Where a path of a layer really lies. False if it is no placeholder, and so lies there itself. */
static Bool locate(const HChar *path, Path place) {
  Path target;
  VG_(strcpy)(place, path);
  while (read_link(place, target) && starts_with(target, MARK)) VG_(strcpy)(place, target);
  return VG_(strcmp)(place, path) != 0;
}

/* The kernel tells the program paths within a layer, as for its working folder. */
static const HChar *without_layer(const HChar *path) {
  const HChar *inner = starts_with(path, layers) ? VG_(strchr)(path + VG_(strlen)(layers), '/') : 0;
  return inner && starts_with(inner, "/root") ? inner + VG_(strlen)("/root") : path;
}

static void drop_last(Path name) {
  HChar *slash = VG_(strrchr)(name, '/');
  if (slash) *slash = 0;
}

/* False where it names no file, as for a pipe or anything else in /proc. */
static Bool resolve(Int folder, const HChar *path, Bool follows, Path name) {
  Path rest, place, target = "";
  if (path[0] != '/' && !read_descriptor(folder, target)) return False;
  join(rest, without_layer(target), "/", without_layer(path));
  name[0] = 0;
  Int links = 0;
  for (HChar *part = rest, *next; *(part += VG_(strspn)(part, "/")); part = next) {
    next = part + VG_(strcspn)(part, "/");
    if (*next) *next++ = 0;
    if (!VG_(strcmp)(part, "..")) drop_last(name);
    if (!VG_(strcmp)(part, "..") || !VG_(strcmp)(part, ".")) continue;
    join(name, name, "/", part);
    if (!follows && !next[VG_(strspn)(next, "/")]) break;
    join(target, root, name, "");
    locate(target, place);
    if (!read_link(place, target)) continue;
    if (starts_with(name, "/proc/") && VG_(strstr)(target, " (deleted)")) return False;
    if (++links > MOST_LINKS) must(-1);
    if (target[0] == '/') name[0] = 0;
    drop_last(name);
    join(rest, without_layer(target), "/", next);
    next = rest;
  }
  return !starts_with(name, "/proc/");
}

/* ---- Copies ---- */

static void add_placeholder(const HChar *path, const HChar *source) {
  Path target;
  join(target, starts_with(source, MARK) ? "" : MARK, source, "");
  must(CALL(symlink, target, path, 0, 0));
}

static void copy_folder(const HChar *source, const HChar *copy) {
  Long fd = must(CALL(open, source, VKI_O_RDONLY, 0, 0)), entries[1024], length;
  must(CALL(mkdir, copy, 0700, 0, 0));
  while ((length = must(CALL(getdents64, fd, entries, sizeof entries, 0))))
    for (Long at = 0; at < length;) {
      const struct vki_dirent64 *entry = (void *)((HChar *)entries + at);
      at += entry->d_reclen;
      if (!VG_(strcmp)(entry->d_name, ".") || !VG_(strcmp)(entry->d_name, "..")) continue;
      Path from, to;
      join(from, source, "/", entry->d_name), join(to, copy, "/", entry->d_name);
      add_placeholder(to, from);
    }
  VG_(close)(fd);
}

static void copy_file(const HChar *source, const HChar *copy, UInt mode, Long bytes) {
  if (bytes > LARGEST_COPY) must(-1);
  Long to = must(CALL(open, copy, VKI_O_WRONLY | VKI_O_CREAT | VKI_O_EXCL, mode & 0777, 0));
  if (bytes) {
    Long from = must(CALL(open, source, VKI_O_RDONLY, 0, 0));
    while (must(CALL(sendfile, to, from, 0, LARGEST_COPY))) continue;
    VG_(close)(from);
  }
  VG_(close)(to);
}

/* Replace a placeholder with a copy. That is made aside, as a fork may be using the path. */
static void copy_up(const HChar *path, Intent intent) {
  Path source, copy, target;
  struct vki_stat status;
  if (!locate(path, source)) return;
  if (CALL(lstat, source, &status, 0, 0) < 0) { /* Opening it would create the real file. */
    CALL(unlink, path, 0, 0, 0);
    return;
  }
  VG_(snprintf)(copy, sizeof copy, "%s/%d", layer, VG_(getpid)());
  if (VKI_S_ISDIR(status.st_mode))
    copy_folder(source, copy), CALL(unlink, path, 0, 0, 0);
  else if (intent == RELINK)
    return;
  else if (VKI_S_ISREG(status.st_mode))
    copy_file(source, copy, status.st_mode, intent == TRUNCATE ? 0 : status.st_size);
  else /* a link, or else a named pipe or a disk */
    must(read_link(source, target) ? CALL(symlink, target, copy, 0, 0) : -1);
  must(CALL(rename, copy, path, 0, 0));
}

/* The path that stands for a name in a call with this intent. */
static void prepare(const HChar *name, Intent intent, Path place) {
  Path path;
  struct vki_stat status;
  join(path, root, name, "");
  locate(path, place);
  if (intent == READ) return;
  Bool opens = intent == WRITE || intent == TRUNCATE;
  if (opens && !CALL(stat, place, &status, 0, 0) && VKI_S_ISCHR(status.st_mode)) return;
  for (HChar *slash = path + VG_(strlen)(root); (slash = VG_(strchr)(slash, '/')); *slash++ = '/')
    *slash = 0, copy_up(path, RELINK);
  copy_up(path, intent);
  VG_(strcpy)(place, path);
}

/* ---- System calls ---- */

static Intent intent_of(const PathArgument *argument, const UWord *values) {
  if (argument->intent != OPEN) return argument->intent;
  UWord flags = values[argument->flags];
  if (flags & VKI_O_TRUNC && !(flags & VKI_O_EXCL)) return TRUNCATE;
  return flags & (VKI_O_ACCMODE | VKI_O_CREAT | VKI_O_TRUNC) ? WRITE : READ;
}

static Bool follows_link(const PathArgument *argument, const UWord *values) {
  if (argument->flags < 0) return argument->flags == ALWAYS;
  UWord flags = values[argument->flags];
  if (argument->number == __NR_linkat) return (flags & AT_SYMLINK_FOLLOW) != 0;
  return !(flags & (argument->intent == OPEN ? O_NOFOLLOW | VKI_O_EXCL : VKI_AT_SYMLINK_NOFOLLOW));
}

/* Attributes can be changed through a descriptor that was only opened for reading. */
static void require_copy(Int fd) {
  Path path;
  struct vki_stat status;
  if (!read_descriptor(fd, path) || path[0] != '/' || starts_with(path, root)) return;
  if (CALL(fstat, fd, &status, 0, 0) < 0 || status.st_nlink) must(-1);
}

/* Whether the call is to get `place` for this argument. */
static Bool redirect(const PathArgument *argument, const UWord *values, Path place) {
  const HChar *path = argument->path == NONE ? NULL : (HChar *)values[argument->path];
  Int folder = argument->folder == NONE ? VKI_AT_FDCWD : values[argument->folder];
  Intent intent = intent_of(argument, values);
  if (path && !VG_(am_is_valid_for_client)((Addr)path, 1, VKI_PROT_READ)) return False;
  if (!path || !path[0]) {
    if (intent == ALTER && argument->folder != NONE) require_copy(folder);
    return False;
  }
  Path name;
  locate(root, name);
  Bool is_unwritten = !VG_(strcmp)(name, MARK);
  if (intent == READ && (is_unwritten || starts_with(path, "/proc/"))) return False;
  if (!resolve(folder, path, follows_link(argument, values), name)) return False;
  prepare(name, intent, place);
  return True;
}

/* Another program runs outside valgrind. Landlock (Linux 6.2) can keep it from writing files. */
static Bool forbid_writes(void) {
  enum { ASK_VERSION = 1, BENEATH = 1, WRITE_FILE = 2, ANY_CHANGE = 0x7ff2, NO_NEW_PRIVILEGES = 38 };
  static Bool is_forbidden;
  if (is_forbidden || CALL(landlock_create_ruleset, 0, 0, ASK_VERSION, 0) < 3) return is_forbidden;
  ULong handled = ANY_CHANGE;
  Long rules = CALL(landlock_create_ruleset, &handled, sizeof handled, 0, 0);
  struct { ULong access; Int fd; } allowed[] = {{ANY_CHANGE, VG_(fd_open)(layers, 0, 0)},
                                                {WRITE_FILE, VG_(fd_open)("/dev/null", 0, 0)}};
  for (Int i = 0; i < LENGTH(allowed); i++)
    CALL(landlock_add_rule, rules, BENEATH, &allowed[i], 0), VG_(close)(allowed[i].fd);
  CALL(prctl, NO_NEW_PRIVILEGES, 1, 0, 0);
  is_forbidden = !CALL(landlock_restrict_self, rules, 0, 0, 0);
  VG_(close)(rules);
  return is_forbidden;
}

/* A set-up may run a program that only reads. Later, a write that failed might hide a wrap. */
static void block_escape(UWord number) {
  if (number == __NR_openat2 || number == __NR_open_by_handle_at || number == __NR_io_uring_setup)
    block_rehearsal(UNCOPIED_FILE);
  if ((number == __NR_execve || number == __NR_execveat) && (is_confined || !forbid_writes()))
    block_rehearsal(OTHER_PROCESS);
  if (is_confined && number == __NR_socket) block_rehearsal(SOCKET);
}

static UWord get_register(ThreadId thread, Int offset) {
  UWord value;
  VG_(get_shadow_regs_area)(thread, (UChar *)&value, 0, offset, sizeof value);
  return value;
}

static void set_argument(ThreadId thread, Int place, UWord value) {
  VG_(set_shadow_regs_area)(thread, 0, argument_registers[place], sizeof value, (UChar *)&value);
}

/* The linker's --wrap sends each call here first. A tool's own hook cannot change arguments. */
void __real_vgPlain_client_syscall(ThreadId thread, UInt kind);
void __wrap_vgPlain_client_syscall(ThreadId thread, UInt kind) {
  UWord number = get_register(thread, REGISTER(RAX)), values[LENGTH(argument_registers)];
  Int changed[2], count = 0;
  if (root[0]) {
    block_escape(number);
    for (Int i = 0; i < LENGTH(values); i++) values[i] = get_register(thread, argument_registers[i]);
    for (Int i = 0; i < LENGTH(path_arguments); i++) {
      const PathArgument *argument = &path_arguments[i];
      HChar *place = redirected[2 * thread + count];
      if (argument->number != number || !redirect(argument, values, place)) continue;
      set_argument(thread, changed[count++] = argument->path, (UWord)place);
    }
  }
  __real_vgPlain_client_syscall(thread, kind);
  while (count--) set_argument(thread, changed[count], values[changed[count]]);
}

/* A listing must not call a placeholder a link. Of an unknown type, the program asks by name. */
void hide_placeholders(HChar *entries, Long length) {
  for (Long at = 0; root[0] && at < length;) {
    struct vki_dirent64 *entry = (void *)(entries + at);
    if (entry->d_type == DT_LNK) entry->d_type = DT_UNKNOWN;
    at += entry->d_reclen;
  }
}

/* ---- Orders ---- */

/* `folder` does not exist yet, and lies beside those of the earlier layers. */
void add_layer(const HChar *folder) {
  if (!redirected) {
    SysRes memory = VG_(am_mmap_anon_float_client)(2 * VG_N_THREADS * sizeof(Path),
                                                   VKI_PROT_READ | VKI_PROT_WRITE);
    redirected = (Path *)must(sr_isError(memory) ? -1 : sr_Res(memory));
  }
  Path below;
  VG_(strcpy)(below, root);
  join(layers, VG_(dirname)(folder), "/", "");
  join(layer, folder, "", ""), join(root, folder, "/root", "");
  must(CALL(mkdir, layer, 0700, 0, 0));
  add_placeholder(root, below);
}

/* From here on values may be false, and no other program or socket is to get them. */
void confine(void) { is_confined = True; }
