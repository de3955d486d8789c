// Stands in for the calls of NVIDIA's driver that the runtime makes. It has their declarations from NVIDIA's
// header, refuses what that says the driver does, and runs a kernel on the emulator before it returns.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>

#include <climits>
#include <cstring>
#include <list>
#include <string>
#include <vector>

#include "threads.h"

struct CUctx_st {};
struct CUfunc_st {
  CUcontext context;
  void (*run_thread)(const void*);
  size_t argument_bytes;
};
struct CUmod_st {
  CUfunc_st function;
};

namespace {

constexpr unsigned kMostThreads = 1024;
constexpr size_t kMostArgumentBytes = 4096;

struct Twin {
  std::string cubin;
  std::string library;
};

bool is_initialised = false;
CUctx_st primary;
thread_local std::vector<CUcontext> contexts;
std::vector<Twin> twins;
std::list<CUmod_st> modules;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// For the tests to read and set.
unsigned launches = 0;
unsigned next_order = 0;
CUstream latest_stream = nullptr;

// `library` is the host's build of the cubin's source.
void AddTwin(const char* cubin, size_t size, const char* library) {
  twins.push_back({{cubin, size}, library});
}

CUresult cuInit(unsigned flags) {
  is_initialised = flags == 0;
  return is_initialised ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_ASSERT ? "device-side assert triggered" : "the stand-in refuses this";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  if (!is_initialised) return CUDA_ERROR_NOT_INITIALIZED;
  *device = ordinal;
  return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &primary;
  return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context != &primary || !contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = contexts.back();
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  if (std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_machine != EM_CUDA)
    return CUDA_ERROR_INVALID_IMAGE;
  for (const auto& [cubin, path] : twins) {
    // Equal headers mean equal sizes.
    if (std::memcmp(cubin.data(), image, sizeof *header) != 0 ||
        std::memcmp(cubin.data(), image, cubin.size()) != 0)
      continue;
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) break;
    *module = &modules.emplace_back(
        CUmod_st{{contexts.back(), reinterpret_cast<void (*)(const void*)>(dlsym(library, "run_thread")),
                  *static_cast<const size_t*>(dlsym(library, "argument_bytes"))}});
    return (*module)->function.argument_bytes <= kMostArgumentBytes ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
  }
  return CUDA_ERROR_NO_BINARY_FOR_GPU;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = &module->function;
  return std::strcmp(name, "kernel") == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

size_t ArgumentBytes(CUfunction function) { return function->argument_bytes; }

// The emulator has one dimension, whole warps and no shared memory but a kernel's own.
CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (function == nullptr || function->context != contexts.back()) return CUDA_ERROR_INVALID_HANDLE;
  if (blocks == 0 || blocks > INT_MAX || threads == 0 || threads > kMostThreads || arguments == nullptr ||
      extra != nullptr)
    return CUDA_ERROR_INVALID_VALUE;
  if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1 || threads % 32 != 0 ||
      shared_bytes != 0)
    return CUDA_ERROR_NOT_SUPPORTED;
  ++launches;
  latest_stream = stream;
  std::vector<long long> copy(function->argument_bytes / sizeof(long long));
  std::memcpy(copy.data(), arguments[0], function->argument_bytes);
  const emulator::Ending ending = RunGrid(function->run_thread, copy.data(), blocks, threads,
                                          static_cast<emulator::Order>(next_order++ % 3));
  if (ending == emulator::Ending::kStuck) return CUDA_ERROR_LAUNCH_FAILED;
  return ending == emulator::Ending::kAssertion ? CUDA_ERROR_ASSERT : CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
