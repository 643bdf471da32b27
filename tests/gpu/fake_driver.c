/* A stand-in for libcuda and libnvidia-ml, with the signatures of NVIDIA's headers.
 * It has two cards. The environment says what is visible and who holds memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long bytes;
enum { NOT_INITIALIZED = 3, NO_DEVICE = 100, MISMATCH = 803, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, WRONG_VERSION = 25 };
static const bytes MIB = 1 << 20, RESERVED = 500;

static bytes mib(const char *name) { return getenv(name) ? atoll(getenv(name)) * MIB : 0; }

static const char *visible(void) {
  return getenv("CUDA_VISIBLE_DEVICES") ? getenv("CUDA_VISIBLE_DEVICES") : "0,1";
}

/* As with the real driver, a fork of the process that initialised it cannot use it. */
static pid_t owner;

int cuInit(unsigned flags) {
  if (!owner) owner = getpid();
  if (owner != getpid()) return NOT_INITIALIZED;
  return getenv("FAKE_BROKEN") ? MISMATCH : *visible() ? 0 : NO_DEVICE;
}

int cuDriverGetVersion(int *version) { *version = 12040; return 0; }

int cuDeviceGetCount(int *count) {
  *count = (strlen(visible()) + 1) / 2;
  return owner == getpid() ? 0 : NOT_INITIALIZED;
}

int cuDeviceGet(int *card, int ordinal) { *card = visible()[2 * ordinal] - '0'; return 0; }
int cuDeviceTotalMem_v2(size_t *total, int card) { *total = (16 + 64 * card) * 1024 * MIB; return 0; }

int cuDeviceGetName(char *name, int length, int card) {
  snprintf(name, length, card ? "Large Card" : "Small Card");
  return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int card) {
  *value = attribute == 75 ? 7 + card : attribute == 76 ? 5 : -1;
  return 0;
}

int cuDeviceGetPCIBusId(char *id, int length, int card) {
  snprintf(id, length, "0000:0%d:00.0", card);
  return 0;
}

int nvmlInitWithFlags(unsigned flags) { return 0; }

int nvmlSystemGetDriverVersion(char *version, unsigned length) {
  snprintf(version, length, "550.1");
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **handle) {
  *handle = (void *)&MIB;
  return getenv("FAKE_NO_NVML") ? NOT_SUPPORTED : 0;
}

static bytes used(void) { return mib("FAKE_OWN_MIB") + mib("FAKE_FOREIGN_MIB"); }
static int is_new(void *handle) { return handle == &MIB && !getenv("FAKE_OLD"); }

int nvmlDeviceGetMemoryInfo(void *handle, bytes total_free_used[3]) {
  total_free_used[2] = used() + (is_new(handle) ? RESERVED * MIB : 0);
  return 0;
}

struct memory_v2 { unsigned version; bytes total, reserved, free, used; };

int nvmlDeviceGetMemoryInfo_v2(void *handle, struct memory_v2 *memory) {
  if (!is_new(handle) || memory->version != (sizeof *memory | 2 << 24)) return WRONG_VERSION;
  memory->used = used();
  return 0;
}

struct process { unsigned pid; bytes used; unsigned gpu_instance, compute_instance; };

int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, struct process *list) {
  unsigned room = *count;
  if (!is_new(handle)) return NOT_SUPPORTED;
  *count = getenv("FAKE_CONTAINER") ? 0 : 2;
  if (!*count) return 0;
  if (room < *count) return INSUFFICIENT_SIZE;
  list[0].pid = 1, list[0].used = mib("FAKE_FOREIGN_MIB");
  list[1].pid = getpid(), list[1].used = mib("FAKE_OWN_MIB");
  return 0;
}
