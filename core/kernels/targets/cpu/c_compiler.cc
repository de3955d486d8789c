#include "core/kernels/targets/cpu/c_compiler.h"

#include <unistd.h>

#include <absl/strings/str_split.h>

#include "core/base/digest.h"
#include "core/base/text.h"
#include "core/kernels/targets/compiler_process.h"

namespace graphkiln::kernels::cpu {
namespace {

constexpr size_t kMostProgramBytes = size_t{256} << 20U;
constexpr std::chrono::seconds kLongestProbe(5);

// Its code changes with the options for optimising and for floats, and it calls into libm.
constexpr std::string_view kProbeSource = R"(
float expf(float);
float kernel(const float* x, int count) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += x[i] * x[i] / 3;
  return expf(sum);
}
)";

constexpr std::string_view kAdvice =
    "kernels need GCC 11 or Clang 14, or later, where the server runs (apt-get install gcc libc6-dev, or dnf "
    "install gcc)";

// As execvp finds it. Empty if there is none.
std::filesystem::path FindProgram(const std::string& name) {
  if (name.find('/') != std::string::npos) return access(name.c_str(), X_OK) == 0 ? name : "";
  for (const absl::string_view folder : absl::StrSplit(SearchPath(), ':')) {
    std::filesystem::path path = std::filesystem::path(std::string(folder)) / name;
    if (std::error_code error;
        std::filesystem::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0)
      return path;
  }
  return {};
}

Status RunCompiler(const Toolchain& toolchain, std::vector<std::string> arguments, Workspace& workspace,
                   const std::stop_token& stop) {
  if (FindProgram(toolchain.c_compiler).empty())
    return Internal("there is no C compiler {}; {}", Cite(toolchain.c_compiler), kAdvice);
  arguments.insert(arguments.begin(), toolchain.c_compiler);
  Status status = RunWithinLimits("the C compiler", toolchain, std::move(arguments), workspace, stop);
  return absl::IsInternal(status) ? Internal("{}; {}", Message(status), kAdvice) : status;
}

StatusOr<std::string> VersionOf(const Toolchain& toolchain, const std::stop_token& stop) {
  Workspace workspace;
  GK_RETURN_IF_ERROR(workspace.Open());
  GK_RETURN_IF_ERROR(RunCompiler(toolchain, {"--version"}, workspace, stop));
  // GCC starts with the name that it was called by.
  const std::string text = workspace.Output();
  const std::string name = std::filesystem::path(toolchain.c_compiler).filename().native() + " (";
  return text.starts_with(name) ? text.substr(name.size()) : text;
}

class SystemCompiler final : public Compiler {
 public:
  StatusOr<std::string> Compile(const Toolchain& toolchain, std::string_view text, std::string_view target,
                                const std::stop_token& stop) const override {
    GK_RETURN_IF_ERROR(CheckStop(stop));
    Workspace workspace;
    GK_RETURN_IF_ERROR(workspace.Open());
    const std::filesystem::path& folder = workspace.folder();
    GK_RETURN_IF_ERROR(WriteFile(folder / "kernel.c", text));

    // With contraction, a value that the backward pass computes again could differ from the first.
    GK_RETURN_IF_ERROR(
        RunCompiler(toolchain,
                    {"-O2", fmt::format("-march={}", target), "-ffp-contract=off", "-fno-math-errno", "-w",
                     "-pipe", "-fPIC", "-shared", "-nostartfiles", "-s", folder / "kernel.c", "-o",
                     folder / "kernel.so", "-Wl,--as-needed", "-lmvec", "-lm"},
                    workspace, stop));
    return ReadFile(folder / "kernel.so", kMostBinaryBytes);
  }

  // From the compiler's file, the version that it states and the code that it makes of a small source. The
  // last two see through a wrapper, to the compiler, options, assembler and linker behind it.
  StatusOr<std::string> Identify(const Toolchain& toolchain, const std::stop_token& stop) const override {
    Toolchain brief = toolchain;
    brief.time_limit = std::min(toolchain.time_limit, kLongestProbe);
    const std::string program =
        Digest(ReadFile(FindProgram(toolchain.c_compiler), kMostProgramBytes).value_or(""));
    const std::string version = VersionOf(brief, stop).value_or("");
    const std::string probe = Compile(brief, kProbeSource, "x86-64", stop).value_or("");
    GK_RETURN_IF_ERROR(CheckStop(stop));
    return Digest(program + Digest(version) + Digest(probe));
  }

  std::string Stamp(const Toolchain& toolchain) const override {
    return StampOf(FindProgram(toolchain.c_compiler));
  }
};

}  // namespace

const Compiler& CCompiler() {
  static const SystemCompiler kCompiler;
  return kCompiler;
}

}  // namespace graphkiln::kernels::cpu
