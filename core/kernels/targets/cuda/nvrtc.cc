#include "core/kernels/targets/cuda/nvrtc.h"

#include <glob.h>

#include <absl/strings/str_replace.h>

#include "core/base/digest.h"
#include "core/base/text.h"
#include "core/kernels/targets/compiler_process.h"

namespace graphkiln::kernels::cuda {
namespace {

constexpr std::string_view kProbeSource =
    R"(extern "C" __global__ void kernel(float* x) { *x = expf(*x) / 3; })";

std::filesystem::path ProgramFolder() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
}

// As PyTorch brings it to the wheel's environment, or else as the CUDA toolkit installs it. Empty for none.
std::filesystem::path FindLibrary(const Toolchain& toolchain) {
  std::error_code error;
  if (!toolchain.nvrtc_library.empty()) {
    const bool exists = std::filesystem::is_regular_file(toolchain.nvrtc_library, error);
    return exists ? std::filesystem::absolute(toolchain.nvrtc_library, error) : "";
  }
  const std::string prefix = absl::StrReplaceAll(ProgramFolder().parent_path().native(),
                                                 {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
  for (const std::string& folder :
       {prefix + "/lib/python3*/*-packages/nvidia/*/lib", std::string("/usr/local/cuda/lib64")}) {
    glob_t found = {};
    std::filesystem::path first;
    if (glob((folder + "/libnvrtc.so.[0-9][0-9]").c_str(), 0, nullptr, &found) == 0)
      first = found.gl_pathv[0];
    globfree(&found);
    if (!first.empty()) return first;
  }
  return {};
}

class NvrtcCompiler final : public Compiler {
 public:
  StatusOr<std::string> Compile(const Toolchain& toolchain, std::string_view text, std::string_view target,
                                const std::stop_token& stop) const override {
    GK_RETURN_IF_ERROR(CheckStop(stop));
    const std::filesystem::path library = FindLibrary(toolchain);
    if (library.empty()) {
      return Internal(
          "there is no NVRTC{}; where the server runs, install NVIDIA's package with `pip install "
          "nvidia-cuda-nvrtc`, and "
          "give its libnvrtc.so to --nvrtc-library",
          toolchain.nvrtc_library.empty() ? "" : " at " + Cite(toolchain.nvrtc_library));
    }
    Workspace workspace;
    GK_RETURN_IF_ERROR(workspace.Open());
    const std::filesystem::path& folder = workspace.folder();
    GK_RETURN_IF_ERROR(WriteFile(folder / "kernel.cu", text));
    // With contraction, a value that the backward pass computes again could differ from the first.
    GK_RETURN_IF_ERROR(RunWithinLimits(
        "NVRTC", toolchain,
        {ProgramFolder() / "graphkiln-nvrtc", library, folder / "kernel.cu", folder / "kernel.cubin",
         fmt::format("--gpu-architecture={}", target), "--std=c++17", "--fmad=false", "--disable-warnings"},
        workspace, stop));
    return ReadFile(folder / "kernel.cubin", kMostBinaryBytes);
  }

  // A cubin names the release that made it.
  StatusOr<std::string> Identify(const Toolchain& toolchain, const std::stop_token& stop) const override {
    const std::string probe = Compile(toolchain, kProbeSource, "sm_80", stop).value_or("");
    GK_RETURN_IF_ERROR(CheckStop(stop));
    std::error_code ignored;
    return Digest(fmt::format("{} {}", std::filesystem::file_size(FindLibrary(toolchain), ignored), probe));
  }

  std::string Stamp(const Toolchain& toolchain) const override { return StampOf(FindLibrary(toolchain)); }
};

}  // namespace

const Compiler& Nvrtc() {
  static const NvrtcCompiler kCompiler;
  return kCompiler;
}

}  // namespace graphkiln::kernels::cuda
