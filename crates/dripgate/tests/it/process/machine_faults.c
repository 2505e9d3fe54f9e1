// Loaded into the real binary with LD_PRELOAD, this makes the machine under it misbehave. Each fault
// is on while a file of its name exists in the folder $FAULTS.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const char *path_of(const char *fault, const char *suffix) {
  static __thread char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s%s", getenv("FAULTS"), fault, suffix);
  return path;
}

// A fault that strikes once removes its own file.
static int strikes_once(const char *fault, const char *suffix) {
  return unlink(path_of(fault, suffix)) == 0;
}

static long seconds_ahead(void) {
  char text[32] = {0};
  int file = open(path_of("clock-ahead", ""), O_RDONLY);
  if (file < 0) return 0;
  ssize_t length = read(file, text, sizeof text - 1);
  close(file);
  return length > 0 ? atol(text) : 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  if (clock == CLOCK_REALTIME && strikes_once("clock-fails", "")) {
    errno = EINVAL;
    return -1;
  }
  int outcome = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += seconds_ahead();
  return outcome;
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *span, struct timespec *left) {
  char thread[16] = {0};
  prctl(PR_GET_NAME, thread);
  if (strikes_once("sleep-fails-in-", thread)) return EINVAL;
  return syscall(SYS_clock_nanosleep, clock, flags, span, left) == 0 ? 0 : errno;
}

int nanosleep(const struct timespec *span, struct timespec *left) {
  errno = clock_nanosleep(CLOCK_MONOTONIC, 0, span, left);
  return errno == 0 ? 0 : -1;
}

// SQLite writes with this call, and nothing else in the program does.
ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
  while (access(path_of("disk-hangs", ""), F_OK) == 0) poll(NULL, 0, 10);
  return syscall(SYS_pwrite64, file, bytes, length, offset);
}
