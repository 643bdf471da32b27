/* Preloaded, it hides what gVisor's /proc lacks: four files, and most lines of `status`. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int listed(const char *text, const char **patterns) {
  for (; *patterns; patterns++)
    if (!fnmatch(*patterns, text, 0)) return 1;
  return 0;
}

static const char *missing[] = {"/proc/*/clear_refs", "/proc/*/smaps_rollup", "/proc/*/schedstat",
                                "/proc/vmstat", NULL};
static const char *kept[] = {"Name:*", "State:*", "Tgid:*", "*Pid:*", "VmSize:*", "VmRSS:*", NULL};

int open64(const char *path, int flags, ...) {
  __builtin_va_list more;
  __builtin_va_start(more, flags);
  int mode = __builtin_va_arg(more, int);
  __builtin_va_end(more);
  if (listed(path, missing)) return errno = ENOENT, -1;
  int real = openat(AT_FDCWD, path, flags, mode);
  if (real < 0 || fnmatch("/proc/*/status", path, 0)) return real;

  int copy = memfd_create("status", MFD_CLOEXEC);
  char line[4096];
  FILE *lines = fdopen(real, "r");
  while (fgets(line, sizeof line, lines))
    if (listed(line, kept)) write(copy, line, strlen(line));
  fclose(lines);
  lseek(copy, 0, SEEK_SET);
  return copy;
}
