#include "core/executable/printer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "core/base/text.h"
#include "core/executable/size_table.h"
#include "core/formats/text/arguments.h"
#include "core/formats/text/literals.h"
#include "core/formats/wire_attributes.h"
#include "core/ir/type.h"
#include "core/kernels/ir/strided.h"

namespace graphkiln::executable {
namespace {

constexpr size_t kLongestFormula = 200;

std::string Joined(const auto& items, const auto& text_of) {
  std::string text;
  std::string_view separator;
  for (const auto& item : items) text.append(std::exchange(separator, ", ")).append(text_of(item));
  return text;
}

class ExecutablePrinter {
 public:
  explicit ExecutablePrinter(const v1::Executable& executable)
      : e_(executable), dims_(AsDims(executable.sizes())) {
    // A value that is computed again has a prime after its name.
    absl::flat_hash_map<std::string_view, size_t> counts;
    for (const v1::Variable& variable : e_.variables()) {
      const size_t earlier = counts[variable.name()]++;
      names_.push_back(text::FormatName(variable.name()) + (earlier > 0 ? "'" : "") +
                       (earlier > 1 ? std::to_string(earlier) : ""));
    }
  }

  std::string Print() {
    out_ = fmt::format("executable {}", Quote(e_.name()));
    out_ += e_.kernels().empty() ? "\n" : fmt::format(", with kernels for {}\n", Escape(e_.kernel_target()));
    PrintDefinitions();
    if (!e_.load().results().empty()) PrintRoutine("load", e_.load(), e_.load().results_size());
    PrintRoutine("forward", e_.forward(), static_cast<int>(e_.result_count()));
    if (e_.has_backward()) PrintRoutine("backward", e_.backward(), e_.backward().results_size());
    for (int number = 0; number < e_.kernels_size(); ++number) {
      PrintLines(fmt::format("kernel {}", number), e_.kernels(number).loop_nest());
      PrintLines(fmt::format("source of kernel {}", number), e_.kernels(number).source());
    }
    if (!e_.prelude().empty()) PrintLines("prelude of each source", e_.prelude());
    return std::move(out_);
  }

 private:
  std::string Names(const auto& variables) const {
    return Joined(variables, [&](uint32_t variable) { return names_[variable]; });
  }

  std::string Typed(uint32_t id) const {
    const v1::Variable& variable = e_.variables(static_cast<int>(id));
    if (!variable.has_layout()) return names_[id];
    const v1::Layout& layout = e_.layouts(static_cast<int>(variable.layout()));
    Dims shape;
    Dims strides;
    for (const uint32_t size : layout.shape()) shape.push_back(dims_[size]);
    for (const uint32_t size : layout.strides()) strides.push_back(dims_[size]);
    Type type = kernels::StridedType(*ParseDType(layout.dtype()), shape, strides);
    type.device = Escape(layout.device());
    return names_[id] + ": " + ToString(type);
  }

  std::string AllTyped(const auto& variables) const {
    return Joined(variables, [&](uint32_t variable) { return Typed(variable); });
  }

  void PrintDefinitions() {
    std::vector<std::string> formulas;
    for (const v1::Size& size : e_.sizes()) {
      std::string formula =
          size.has_real() ? text::FormatReal(size.real()) : dims_[formulas.size()].ToString();
      if (size.has_operation()) {
        const std::string name = absl::AsciiStrToLower(v1::Size::Operator_Name(size.operation().operator_()));
        formula = fmt::format(
            "{}({})", name.substr(name.find('_') + 1),
            Joined(size.operation().operands(), [&](uint32_t operand) { return formulas[operand]; }));
      }
      if (size.symbol().has_definition())
        out_ += fmt::format("size {} = {}\n", formula, formulas[size.symbol().definition()]);
      if (size.symbol().has_variable() && formula != names_[size.symbol().variable()])
        out_ += fmt::format("size {} = {}\n", formula, names_[size.symbol().variable()]);
      formulas.push_back(Shorten(formula, kLongestFormula));
    }
    for (uint32_t id = 0; id < names_.size(); ++id) {
      const v1::Variable& variable = e_.variables(static_cast<int>(id));
      if (variable.has_slot()) out_ += fmt::format("slot {}\n", Typed(id));
      if (variable.has_integer()) names_[id] = std::to_string(variable.integer());
      if (variable.has_real()) names_[id] = text::FormatReal(variable.real());
    }
  }

  void PrintRoutine(std::string_view name, const v1::Routine& routine, int result_count) {
    out_ += fmt::format("\n{}({})\n", name, AllTyped(routine.arguments()));
    for (const v1::Step& step : routine.steps()) {
      const bool shows_source = !step.source().empty() && (step.has_call() || step.has_launch());
      out_ += "  " + StepText(step) + (shows_source ? "  # " + Escape(step.source()) : "") + '\n';
    }
    if (&routine == &e_.forward() && e_.has_backward())
      out_ +=
          fmt::format("  save {}\n", Names(std::span(e_.backward().arguments().data(), e_.saved_count())));
    if (!routine.updated().empty()) out_ += fmt::format("  update {}\n", Names(routine.updated()));
    out_ += fmt::format("  return {}\n", Names(std::span(routine.results().data(), result_count)));
  }

  std::string StepText(const v1::Step& step) const {
    if (step.has_call()) return CallText(step.call());
    if (step.has_launch()) return LaunchText(step.launch());
    if (step.has_allocate()) return "allocate " + Typed(step.allocate());
    if (step.has_conform()) return "conform " + names_[step.conform()];
    if (step.has_free()) return "free " + Names(step.free().variables());
    const v1::View& view = step.view();
    return fmt::format("{} = view {} from {}", Typed(view.output()), names_[view.source()],
                       dims_[view.offset()].ToString());
  }

  std::string CallText(const v1::Call& call) const {
    const std::string arguments = Joined(call.arguments(), [&](const v1::Attribute& attribute) {
      const StatusOr<AttributeValue> value = FromProto(attribute, [&](const v1::Argument& size) {
        return size.has_size_number() ? dims_[size.size_number()] : Dim();
      });
      const std::optional<Argument> argument = value.ok() ? AsArgument(*value) : std::nullopt;
      return text::FormatName(attribute.name()) + '=' +
             (argument ? text::FormatArgument(*argument) : "opaque");
    });
    return fmt::format("{} = {}({}){}{}{}", AllTyped(call.outputs()), Escape(call.op()), Names(call.inputs()),
                       arguments.empty() ? "" : " <" + arguments + '>',
                       call.slot().empty() ? "" : " through the slot " + Quote(call.slot()),
                       call.has_kernel() ? fmt::format(" or kernel {}", call.kernel()) : "");
  }

  std::string LaunchText(const v1::Launch& launch) const {
    std::string text =
        fmt::format("{} = kernel {}({}) <numbers=[{}], ops=[{}]>", Names(launch.outputs()), launch.kernel(),
                    Names(launch.inputs()),
                    Joined(launch.numbers(), [&](uint32_t size) { return dims_[size].ToString(); }),
                    Joined(launch.ops(), Escape));
    for (const v1::Launch::Reuse& reuse : launch.reuses()) {
      text += fmt::format(", with {} in the memory of {}",
                          Typed(launch.outputs(static_cast<int>(reuse.output()))),
                          names_[launch.inputs(static_cast<int>(reuse.input()))]);
    }
    for (const v1::Launch::Update& update : launch.updates()) {
      text +=
          fmt::format(", with {} written into {}", names_[launch.outputs(static_cast<int>(update.output()))],
                      names_[update.argument()]);
    }
    return text;
  }

  void PrintLines(std::string_view heading, const std::string& lines) {
    out_ += fmt::format("\n{}\n", heading);
    for (const absl::string_view piece : absl::StrSplit(absl::StripTrailingAsciiWhitespace(lines), '\n')) {
      const std::string line(piece);
      out_ += (line.empty() ? "" : "  ") +
              (std::ranges::all_of(line, absl::ascii_isprint) ? line : Escape(line)) + '\n';
    }
  }

  const v1::Executable& e_;
  const Dims dims_;
  std::vector<std::string> names_;  // By variable.
  std::string out_;
};

}  // namespace

std::string Print(const v1::Executable& executable) { return ExecutablePrinter(executable).Print(); }

}  // namespace graphkiln::executable
