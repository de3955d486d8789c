#include <absl/strings/numbers.h>

#include "client/cli/flags.h"
#include "core/kernels/targets/target.h"
#include "core/plan/plan.h"

namespace graphkiln::cli {
namespace {

void AddNames(CLI::App& app, const std::string& flag, google::protobuf::RepeatedPtrField<std::string>* field,
              const std::string& help) {
  app.add_option_function<std::vector<std::string>>(
         flag, [field](const auto& names) { field->Assign(names.begin(), names.end()); }, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(Utf8())
      ->type_name("PASS,...");
}

CLI::Option* AddSizeSetter(CLI::App& app, const std::string& flag, auto set, const std::string& help) {
  const auto size = std::make_shared<uint64_t>();
  return AddSize(app, flag, *size, help)->each([set, size](const std::string& bytes) {
    set(std::stoull(bytes));
  });
}

void AddBound(const std::string& text, v1::CompileOptions& options) {
  const size_t equals = text.rfind('=');
  uint64_t most = 0;
  if (equals == std::string::npos || !absl::SimpleAtoi(text.substr(equals + 1), &most))
    throw CLI::ValidationError("--bound", Cite(text) + " is not like batch=8");
  v1::Bound& bound = *options.add_bounds();
  bound.set_symbol(text.substr(0, equals));
  bound.set_most(most);
}

void AddPlanOptions(CLI::App& app, v1::CompileOptions& options) {
  for (CLI::Option* option : {
           app.add_option_function<std::vector<std::string>>(
                  "--bound",
                  [&](const auto& bounds) {
                    for (const std::string& bound : bounds) AddBound(bound, options);
                  },
                  "Plan for sizes up to this, as in batch=8. May be repeated")
               ->allow_extra_args(false)
               ->check(Utf8())
               ->type_name("SYMBOL=N"),
           app.add_option_function<uint32_t>(
                  "--streams", [&](uint32_t count) { options.set_streams(count); },
                  "How many streams the plan may use. By default 1")
               ->check(CLI::Range(1U, kMaxStreams).description(""))
               ->type_name("N"),
           AddSizeSetter(
               app, "--alignment", [&](uint64_t bytes) { options.set_alignment(bytes); },
               "Of offsets in the arena. By default 64"),
           AddSizeSetter(
               app, "--memory-budget", [&](uint64_t bytes) { options.set_memory_budget(bytes); },
               "Fail unless the plan's peak is within this"),
           AddSizeSetter(
               app, "--reserved-bytes", [&](uint64_t bytes) { options.set_reserved_bytes(bytes); },
               "Count this much more in every peak"),
           app.add_flag_callback(
               "--keep-order", [&] { options.set_keep_order(true); }, "Keep the submitted order"),
           app.add_option_function<double>(
                  "--saved-share", [&](double share) { options.set_saved_share(share); },
                  "Of what a training graph holds by default beyond the least")
               ->check(CLI::Range(0.0, 1.0)),
           app.add_option_function<std::array<uint64_t, 3>>(
                  "--half-limits",
                  [&](const std::array<uint64_t, 3>& bytes) {
                    options.mutable_half_limits()->set_forward(bytes[0]);
                    options.mutable_half_limits()->set_saved(bytes[1]);
                    options.mutable_half_limits()->set_backward(bytes[2]);
                  },
                  "Bytes for a training graph's forward peak, what it saves, and its backward peak")
               ->delimiter(','),
           app.add_flag_callback(
               "--is-quick", [&] { options.set_is_quick(true); },
               "Search less for a plan within --half-limits"),
       }) {
    option->group("Planning");
  }
}

CLI::Option* AddNameList(CLI::App& app, const std::string& flag, std::vector<std::string>& names,
                         const std::string& help) {
  return app.add_option(flag, names, help)->delimiter(',')->allow_extra_args(false)->type_name("NAME,...");
}

void AddModelOptions(CLI::App& app, client::FileOptions& options) {
  CLI::Option* fp16 = nullptr;
  for (CLI::Option* option : {
           app.add_option(
                  "--input-shape", options.input_shapes,
                  "Fix, change or open dimensions, as in x:batch,3,256,256 or batch=1. May be repeated")
               ->allow_extra_args(false)
               ->type_name("NAME:SIZES"),
           AddNameList(app, "--inputs", options.inputs,
                       "Take these values as inputs, and drop what computed them"),
           AddNameList(app, "--outputs", options.outputs,
                       "Give these values in place of the model's outputs"),
           app.add_flag("--fold-inputs", options.fold_inputs,
                        "Treat weights that are listed as inputs as constants"),
           fp16 = app.add_flag("--fp16", options.fp16, "Convert weights and arithmetic to float16"),
           AddNameList(app, "--keep-fp32", options.keep_fp32, "Leave these ops, nodes or values in float32")
               ->needs(fp16),
       }) {
    option->group("ONNX models");
  }
}

}  // namespace

void AddOutputFlags(CLI::App& app, CompileCommand& command) {
  client::FileOptions& options = command.file_options;
  const CLI::Validator is_tolerance(
      [](const std::string& text) {
        double number = 0;
        return absl::SimpleAtod(text, &number) && number >= 0 ? "" : "expected a number from 0 on";
      },
      "");
  CLI::Option* check = nullptr;
  for (CLI::Option* option : {
           AddChoice<WeightStorage>(
               app, "--weights", {{"external", WeightStorage::kExternal}, {"inline", WeightStorage::kInline}},
               [&options](WeightStorage storage) { options.weights = storage; },
               "Write them to OUT.data, or into the model. By default as they came"),
           app.add_flag_callback(
               "--no-value-info", [&options] { options.value_info = false; },
               "Do not declare the inferred shapes"),
           check = app.add_flag("--check", command.check,
                                "Replace the output only if ONNX Runtime finds that both models agree"),
           app.add_option("--tolerance", command.tolerance,
                          "As a share of an output's largest value. By default 0.001, or 0.02 with --fp16")
               ->check(is_tolerance)
               ->needs(check)
               ->type_name("X"),
       }) {
    option->group("ONNX models");
  }
}

void AddCompileOptions(CLI::App& app, v1::CompileOptions& options, client::FileOptions& file_options) {
  AddText(app, "--pipeline", options.mutable_pipeline(), "A pipeline that `graphkiln passes` lists");
  AddNames(app, "--passes", options.mutable_passes(), "Run these passes, in place of a pipeline");
  app.add_flag_callback(
      "--fixed-point", [&] { options.set_fixed_point(true); }, "Repeat the passes until nothing changes");
  AddNames(app, "--disable", options.mutable_disable(), "Leave these passes or rewrites out");
  app.add_flag_callback(
      "--keep-rounding", [&] { options.set_keep_rounding(true); },
      "Leave out all that could change the last bit of a float");
  app.add_option_function<uint32_t>(
         "--target-opset", [&](uint32_t opset) { options.set_target_opset(opset); },
         "Raise the ONNX opset, so that more rewrites apply")
      ->check(CLI::Range(1, 1000).description(""))
      ->type_name("N");
  AddModelOptions(app, file_options);
  AddSizeSetter(
      app, "--fold-budget", [&](uint64_t bytes) { options.set_fold_budget(bytes); },
      "How much folding may add. By default 5% of the weights, at least 64KiB");
  AddText(app, "--kernel-target", options.mutable_kernel_target(),
          "Fuse a saved PyTorch graph's ops for " + kernels::ListTargets("or"));
  AddPlanOptions(app, options);
}

}  // namespace graphkiln::cli
