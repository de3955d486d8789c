// Executables of small graphs, whole and broken. tests/e2e runs them, against PyTorch.
#include <random>

#include <absl/strings/str_replace.h>

#include "core/executable/builder.h"
#include "core/executable/checker.h"
#include "core/executable/printer.h"
#include "core/executable/seal.h"
#include "core/executable/size_table.h"
#include "core/kernels/pipeline.h"
#include "core/plan/planner.h"
#include "tests/support/testing.h"

namespace graphkiln::executable {
namespace {

// "$" stands for a pure op's traits, and "&" for a view's. The sources take the place of binaries.
StatusOr<v1::Executable> BuildText(const std::string& text, const v1::ExecutableOptions& options = {}) {
  Graph graph = GraphOf(
      absl::StrReplaceAll("opset aten 2 " + text, {{"$", "@traits(pure)"}, {"&", "@traits(pure, view)"}}));
  kernels::LoweringContext context{{FoldBudget(graph, 0)}};
  context.target = Unwrap(kernels::FindTarget("x86-64"));
  context.compile = [](std::span<const std::string> sources, const kernels::Target&) {
    return std::vector<StatusOr<std::string>>(sources.begin(), sources.end());
  };
  context.defined_symbols = DefinedSymbols(options.sizes());
  OpsByOrigin ops = ListOps(graph);
  GK_RETURN_IF_ERROR(kernels::MakeKernels(kernels::KernelPipeline(), graph, context));
  const Plan plan = Unwrap(MakePlan(graph));
  GK_ASSIGN_OR_RETURN(v1::Executable built,
                      Build(graph, plan, {context.target, context.kernels, std::move(ops)}, options));
  GK_RETURN_IF_ERROR(Check(built));
  return built;
}

std::string StepsOf(const std::string& text, const v1::ExecutableOptions& options = {}) {
  const std::string printed = Print(Unwrap(BuildText(text, options)));
  return printed.substr(0, printed.find("\nkernel 0"));
}

constexpr const char* kTrainingStep = R"(
  step(x: f32[n,8], w: f32[8,8]) -> y, dw, t {
    h: f32[n,8] = aten::mm(x, w) $ @origin(1)
    y: f32[n,8] = aten::tanh(h) $ @origin(2) @source("model.py:7")
    t: f32[n,8] = python::start_backward(y) <graphkiln.forward_results=1> @traits(starts_backward, writes_input)
    dh: f32[n,8] = aten::tanh_backward(t, y) $ @origin(4)
    xt: f32[8,n] strides[1,8] = aten::t(x) &
    dw: f32[8,8] = aten::mm(xt, dh) $
  })";

v1::Step& FirstStep(v1::Routine& routine, v1::Step::ActionCase action) {
  return *std::ranges::find(*routine.mutable_steps(), action, &v1::Step::action_case);
}

void DropFirstStep(v1::Routine& routine, v1::Step::ActionCase action) {
  routine.mutable_steps()->erase(std::ranges::find(routine.steps(), action, &v1::Step::action_case));
}

// What the checker says of the training step, after `edit`.
std::string FaultAfter(const std::function<void(v1::Executable&)>& edit) {
  static const v1::Executable kWhole = Unwrap(BuildText(kTrainingStep));
  v1::Executable broken = kWhole;
  edit(broken);
  return ErrorOf(Check(broken));
}

v1::Launch& ForwardLaunch(v1::Executable& e) {
  return *FirstStep(*e.mutable_forward(), v1::Step::kLaunch).mutable_launch();
}

TEST(Executable, ATrainingStepReadsAsText) {
  EXPECT_EQ(StepsOf(kTrainingStep), R"(executable "step", with kernels for x86-64

forward(x: f32[n,8], w: f32[8,8])
  n = aten::sym_size.int(x) <dim=0>
  conform x
  conform w
  product: f32[n,8] = graphkiln::product(x, w)
  free x, w
  y = kernel 0(product) <numbers=[8*n, 0], ops=[tanh]>, with y: f32[n,8] in the memory of product  # model.py:7
  free product
  save n, y, x
  return y

backward(n, y: f32[n,8], x: f32[n,8], t: f32[n,8])
  conform y
  conform t
  allocate mul_1: f32[n,8]
  mul_1 = kernel 1(y, t) <numbers=[8*n, 0, 0], ops=[tanh_backward]>
  free y, t
  conform x
  view_3: f32[8,n] strides[1,8] = view x from 0
  free x
  dw: f32[8,8] = graphkiln::product(view_3, mul_1)
  free mul_1, view_3
  return dw
)");
  EXPECT_THAT(Print(Unwrap(BuildText(kTrainingStep))),
              testing::AllOf(HasSubstr("tanh"), HasSubstr("int kernel(")));
}

TEST(Executable, OnlyMemoryThatNothingElseHoldsIsReused) {
  const auto reuses = [](const std::string& results, const std::string& more) {
    const std::string text = "g(x: f32[9,9]) -> " + results + " { h: f32[9,9] = aten::cumsum(x) <dim=0> $ " +
                             more + " y: f32[9,9] = aten::exp(h) $ }";
    return StepsOf(text).find("in the memory of") != std::string::npos;
  };
  EXPECT_TRUE(reuses("y", ""));
  EXPECT_FALSE(reuses("y, h", ""));
  EXPECT_FALSE(reuses("y, z", "z: f32[9,9] strides[1,9] = aten::t(h) &"));
  EXPECT_FALSE(reuses("y, z", "z: f32[1] = custom::may_keep_it(h) $"));
  EXPECT_THAT(StepsOf("g(x: f32[9]) -> y { y: f32[9] = aten::exp(x) $ }"),
              Not(HasSubstr("in the memory of")));
}

TEST(Executable, ARequestDefinesWhatADimensionCannotExpress) {
  const std::string text = R"(g(x: f32[n], body) -> y {
    s: f32[least] = aten::slice.Tensor(x) <dim=0, start=0, end=5> &  y: f32[least] = aten::exp(s) $ })";
  EXPECT_THAT(StepsOf(text), HasSubstr("aten::exp(s)"));

  v1::ExecutableOptions options;
  options.add_slots("body");
  options.add_sizes()->mutable_symbol()->set_name("n");
  options.add_sizes()->set_integer(5);
  v1::Size::Operation& least = *options.add_sizes()->mutable_operation();
  least.set_operator_(v1::Size::OPERATOR_MIN);
  least.add_operands(0);
  least.add_operands(1);
  v1::Size::Symbol& symbol = *options.add_sizes()->mutable_symbol();
  symbol.set_name("least");
  symbol.set_definition(2);
  EXPECT_THAT(StepsOf(text, options),
              testing::AllOf(HasSubstr("size least = min(n, 5)\nslot body\n"), HasSubstr("= kernel 0(x)")));

  options.mutable_sizes(0)->mutable_symbol()->set_name("other");
  EXPECT_THAT(ErrorOf(BuildText(text, options)), HasSubstr(R"("other", which no input gives)"));
  least.set_operands(0, 3);
  EXPECT_THAT(ErrorOf(CheckSizes(options.sizes())), HasSubstr("does not come before it"));
  EXPECT_THAT(ErrorOf(BuildText("g() -> y { y = aten::arange() <end=size(m)> $ }")),
              HasSubstr("has the size m"));
}

TEST(ExecutableChecker, RefusesStepsThatDoNotAddUp) {
  using E = v1::Executable&;
  EXPECT_EQ(FaultAfter([](E) {}), "");
  EXPECT_THAT(FaultAfter([](E e) { ForwardLaunch(e).set_kernel(9); }),
              HasSubstr("names something that is not there"));
  EXPECT_THAT(FaultAfter([](E e) { ForwardLaunch(e).add_numbers(0); }), HasSubstr("does not fit its kernel"));
  EXPECT_THAT(FaultAfter([](E e) { e.mutable_kernels(0)->clear_binary(); }),
              HasSubstr("a kernel is incomplete"));
  EXPECT_THAT(FaultAfter([](E e) { DropFirstStep(*e.mutable_forward(), v1::Step::kFree); }),
              HasSubstr("is never freed"));
  EXPECT_THAT(FaultAfter([](E e) { DropFirstStep(*e.mutable_forward(), v1::Step::kCall); }),
              HasSubstr(R"(the symbol "n" has no value)"));
  EXPECT_THAT(FaultAfter([](E e) { DropFirstStep(*e.mutable_backward(), v1::Step::kConform); }),
              HasSubstr("may not have its layout"));
  EXPECT_THAT(FaultAfter([](E e) { DropFirstStep(*e.mutable_backward(), v1::Step::kAllocate); }),
              HasSubstr("has no new memory"));
  EXPECT_THAT(FaultAfter([](E e) {
                FirstStep(*e.mutable_forward(), v1::Step::kFree)
                    .mutable_free()
                    ->add_variables(e.forward().results(0));
              }),
              testing::AnyOf(HasSubstr("is not this routine's to free"), HasSubstr("has no value")));
  EXPECT_THAT(FaultAfter([](E e) { e.mutable_backward()->set_arguments(1, ForwardLaunch(e).inputs(0)); }),
              HasSubstr("does not give it"));
  EXPECT_THAT(
      FaultAfter([](E e) {
        e.mutable_backward()->add_results(FirstStep(*e.mutable_backward(), v1::Step::kView).view().output());
      }),
      HasSubstr("is read while it has no value"));
}

TEST(ExecutableChecker, RefusesAReuseThatCouldShow) {
  using E = v1::Executable&;
  EXPECT_THAT(FaultAfter([](E e) {
                DropFirstStep(*e.mutable_backward(), v1::Step::kAllocate);
                FirstStep(*e.mutable_backward(), v1::Step::kLaunch).mutable_launch()->add_reuses();
              }),
              HasSubstr("something else may hold it"));
  EXPECT_THAT(FaultAfter([](E e) {
                e.mutable_forward()->mutable_steps()->RemoveLast();
                e.mutable_forward()->add_results(ForwardLaunch(e).inputs(0));
              }),
              HasSubstr("is read after an output has reused its memory"));
  const auto read_by = [](E e) -> v1::Kernel::Operand& { return *e.mutable_kernels(0)->mutable_operands(0); };
  constexpr const char* kInexact = "is not overwritten element by element";
  EXPECT_THAT(FaultAfter([&](E e) { read_by(e).set_pass(1); }), HasSubstr(kInexact));
  EXPECT_THAT(FaultAfter([&](E e) { read_by(e).mutable_offset()->set_constant(1); }), HasSubstr(kInexact));
  EXPECT_THAT(FaultAfter([&](E e) { read_by(e).mutable_strides(0)->set_constant(0); }), HasSubstr(kInexact));
  EXPECT_THAT(FaultAfter([](E e) { e.mutable_kernels(0)->mutable_loops(0)->set_constant(3); }),
              HasSubstr(kInexact));
}

TEST(ExecutableChecker, RefusesAStepThatLeavesItsTensor) {
  EXPECT_THAT(ErrorOf(BuildText(R"(g(x: f32[n,8]) -> y {
    s: f32[n,4] strides[8,1] = aten::slice.Tensor(x) <dim=1, start=5, end=9> &  y: f32[n,4] = aten::exp(s) $ })")),
              HasSubstr(R"(reaches past the end of "x")"));
  EXPECT_THAT(
      FaultAfter([](v1::Executable& e) {
        FirstStep(*e.mutable_backward(), v1::Step::kView).mutable_view()->set_offset(e.layouts(0).shape(1));
      }),
      HasSubstr(R"(reaches past the end of "x")"));
}

TEST(ExecutableChecker, AViewIsTrackedIfItsMemoryIsShownTwice) {
  v1::Executable e =
      Unwrap(BuildText("g(x: f32[90,9]) -> y { y: f32[9] = aten::sum.dim_IntList(x) <dim=[0]> $ }"));
  v1::View& view = *FirstStep(*e.mutable_forward(), v1::Step::kView).mutable_view();
  EXPECT_FALSE(view.is_tracked());
  e.mutable_forward()->mutable_steps()->RemoveLast();
  e.mutable_forward()->add_results(view.source());
  EXPECT_THAT(ErrorOf(Check(e)), HasSubstr("a view that must be tracked"));
  view.set_is_tracked(true);
  EXPECT_EQ(ErrorOf(Check(e)), "");
}

TEST(ExecutableFile, AnyDamageIsRefused) {
  v1::Executable whole = Unwrap(BuildText(kTrainingStep));
  whole.clear_prelude();
  for (v1::Kernel& kernel : *whole.mutable_kernels()) kernel.set_binary("code");
  const std::string file = StoreFile(Seal(whole));
  EXPECT_EQ(Print(Unwrap(LoadFile(file))), Print(whole));
  for (size_t at = 0; at < file.size(); at += at < 32 ? 1 : 17) {
    std::string changed = file;
    changed[at] = static_cast<char>(changed[at] + 1);
    EXPECT_FALSE(LoadFile(changed).ok()) << at;
    EXPECT_FALSE(LoadFile(file.substr(0, at)).ok()) << at;
  }
  v1::SealedExecutable newer = Seal(whole);
  newer.set_version(2);
  EXPECT_THAT(ErrorOf(Unseal(newer)), HasSubstr("has version 2, and this release reads up to 1"));
}

// Under the sanitizers, this shows that the checker trusts no position, and the printer only what it checked.
TEST(ExecutableChecker, SurvivesWhateverParses) {
  v1::Executable whole = Unwrap(BuildText(kTrainingStep));
  whole.clear_prelude();
  for (v1::Kernel& kernel : *whole.mutable_kernels()) {
    kernel.set_binary("code");
    kernel.clear_source();
    kernel.clear_loop_nest();
  }
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = whole.SerializeAsString();
    bytes[random() % bytes.size()] = static_cast<char>(random() % 24);
    v1::Executable changed;
    if (!changed.ParseFromString(bytes)) continue;
    if (Check(changed).ok()) Print(changed);
    refused += Check(changed).ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 300);
}

}  // namespace
}  // namespace graphkiln::executable
