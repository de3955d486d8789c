// Usage: graphkiln-nvrtc LIBRARY SOURCE CUBIN [OPTION...]
// The server runs NVRTC in this process, which it can limit and end.
#include <dlfcn.h>
#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The wheel has this program too, so it asks for the versions of these that glibc had before 2.34.
#ifdef __x86_64__
__asm__(
    ".symver dlopen, dlopen@GLIBC_2.2.5; .symver dlsym, dlsym@GLIBC_2.2.5; .symver dlerror, "
    "dlerror@GLIBC_2.2.5;"
    ".symver earlier_start, __libc_start_main@GLIBC_2.2.5;"
    ".globl __wrap___libc_start_main; __wrap___libc_start_main: jmp earlier_start@PLT");
#endif

typedef struct Program* Program;

static void* find(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (!function) errx(1, "%s", dlerror());
  return function;
}

// Of the log or the cubin.
static void write_part(void* library, Program program, const char* get_size, const char* get, FILE* file) {
  size_t size = 0;
  if (((int (*)(Program, size_t*))find(library, get_size))(program, &size) != 0)
    errx(1, "%s failed", get_size);
  char* bytes = malloc(size);
  if (!bytes || ((int (*)(Program, char*))find(library, get))(program, bytes) != 0) errx(1, "%s failed", get);
  if (fwrite(bytes, 1, size, file) != size || fflush(file) != 0) err(1, "cannot write");
  free(bytes);
}

// Some releases look for this second library only on the system's path, unless it is loaded already.
static void load_builtins_beside(void* library, const char* path) {
  int major = 0;
  int minor = 0;
  ((int (*)(int*, int*))find(library, "nvrtcVersion"))(&major, &minor);
  const char* slash = strrchr(path, '/');
  char builtins[PATH_MAX];
  snprintf(builtins, sizeof builtins, "%.*slibnvrtc-builtins.so.%d.%d", slash ? (int)(slash + 1 - path) : 0,
           path, major, minor);
  dlopen(builtins, RTLD_NOW);
}

int main(int count, char** words) {
  if (count < 4) errx(2, "this is a part of `graphkiln serve`");
  void* library = dlopen(words[1], RTLD_NOW);
  if (!library) errx(1, "%s", dlerror());
  load_builtins_beside(library, words[1]);
  int (*create)(Program*, const char*, const char*, int, void*, void*) = find(library, "nvrtcCreateProgram");
  int (*compile)(Program, int, char**) = find(library, "nvrtcCompileProgram");
  const char* (*describe)(int) = find(library, "nvrtcGetErrorString");

  char* source = NULL;
  size_t room = 0;
  FILE* input = fopen(words[2], "r");
  if (!input || getdelim(&source, &room, '\0', input) < 0) err(1, "cannot read %s", words[2]);
  fclose(input);

  Program program = NULL;
  int status = create(&program, source, "kernel.cu", 0, NULL, NULL);
  if (status == 0) status = compile(program, count - 4, words + 4);
  if (program) write_part(library, program, "nvrtcGetProgramLogSize", "nvrtcGetProgramLog", stderr);
  if (status != 0) errx(1, "%s", describe(status));

  FILE* output = fopen(words[3], "w");
  if (!output) err(1, "cannot write %s", words[3]);
  write_part(library, program, "nvrtcGetCUBINSize", "nvrtcGetCUBIN", output);
  return fclose(output) != 0;
}
