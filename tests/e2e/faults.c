// Preloaded into the program, to make a chosen system call go wrong.
//
//   FAULT_STEP=N  The Nth change to the file system fails, or with FAULT_KILLS is where the process is
//   killed. FAULT_HANG=P  While the file P.hang exists, opening P does not return, as on a lost network disk.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fails(void) {
  static int steps;
  const char* chosen = getenv("FAULT_STEP");
  if (chosen == NULL || ++steps != atoi(chosen)) return 0;
  syscall(SYS_write, STDERR_FILENO, "FAULT\n", 6);
  if (getenv("FAULT_KILLS") != NULL) raise(SIGKILL);
  errno = EIO;
  return 1;
}

int rename(const char* from, const char* to) { return fails() ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to); }

int unlink(const char* path) { return fails() ? -1 : unlinkat(AT_FDCWD, path, 0); }

ssize_t write(int file, const void* data, size_t size) {
  return file > STDERR_FILENO && size > 0 && fails() ? -1 : syscall(SYS_write, file, data, size);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
  va_end(rest);
  const char* hanging = getenv("FAULT_HANG");
  if (hanging != NULL && strcmp(path, hanging) == 0) {
    char flag[4096];
    snprintf(flag, sizeof flag, "%s.hang", path);
    while (access(flag, F_OK) == 0) usleep(1000);
  }
  return openat(AT_FDCWD, path, flags, mode);
}
