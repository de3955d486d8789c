// Kernels that write a routine's arguments, and what the checker makes of broken ones.
#include <absl/strings/str_replace.h>

#include "core/executable/builder.h"
#include "core/executable/checker.h"
#include "core/executable/printer.h"
#include "core/kernels/pipeline.h"
#include "core/plan/checker.h"
#include "core/plan/planner.h"
#include "tests/support/testing.h"

namespace graphkiln::executable {
namespace {

// "$" stands for a pure op's traits, "&" for a view's, and "!" for a write's.
StatusOr<v1::Executable> BuildUpdating(const std::string& text,
                                       const std::set<std::string>& updated = {"x"}) {
  Graph graph = GraphOf(
      absl::StrReplaceAll("opset aten 2 " + text, {{"$", "@traits(pure)"},
                                                   {"&", "@traits(pure, view, only_first_input)"},
                                                   {"!", "@traits(view, writes_input, only_first_input)"}}));
  kernels::LoweringContext context{{FoldBudget(graph, 0)}};
  context.target = Unwrap(kernels::FindTarget("x86-64"));
  context.compile = [](std::span<const std::string> sources, const kernels::Target&) {
    return std::vector<StatusOr<std::string>>(sources.begin(), sources.end());
  };
  context.updated_inputs = updated;
  v1::ExecutableOptions options;
  for (const std::string& name : updated) options.add_updated_inputs(name);
  GK_RETURN_IF_ERROR(kernels::MakeKernels(kernels::KernelPipeline(), graph, context));
  const Plan plan = Unwrap(MakePlan(graph));
  GK_RETURN_IF_ERROR(CheckPlan(graph, plan));
  GK_ASSIGN_OR_RETURN(v1::Executable built, Build(graph, plan, {context.target, context.kernels}, options));
  GK_RETURN_IF_ERROR(Check(built));
  return built;
}

std::string UpdatingSteps(const std::string& text, const std::set<std::string>& updated = {"x"}) {
  const std::string printed = Print(Unwrap(BuildUpdating(text, updated)));
  return printed.substr(0, printed.find("\nkernel 0"));
}

constexpr const char* kUpdate = R"(
  g(x: f32[8,8], y: f32[8,8]) -> old, later {
    v: f32[8,8] strides[1,8] = aten::unknown_view(x) &
    old: f32[8,8] = aten::cumsum(v) <dim=0> $
    sum: f32[8,8] = aten::add.Tensor(x, y) $
    later: f32[8,8] = aten::mm(sum, y) $
    done: f32[8,8] = aten::copy_(x, sum) ! @origin(5)
  })";

int PlaceOf(const v1::Routine& routine, const std::function<bool(const v1::Step&)>& test) {
  return static_cast<int>(std::ranges::find_if(routine.steps(), test) - routine.steps().begin());
}

std::string FaultOfUpdate(const std::function<void(v1::Executable&, v1::Routine&, v1::Launch&)>& edit) {
  static const v1::Executable kWhole = Unwrap(BuildUpdating(kUpdate));
  v1::Executable broken = kWhole;
  v1::Routine& routine = *broken.mutable_forward();
  edit(broken, routine, *routine.mutable_steps(PlaceOf(routine, &v1::Step::has_launch))->mutable_launch());
  return ErrorOf(Check(broken));
}

TEST(Updates, AKernelTakesThePlaceOfTheFinalCopy) {
  EXPECT_THAT(UpdatingSteps(kUpdate),
              testing::AllOf(HasSubstr("with add written into x"), HasSubstr("\n  update x\n"),
                             Not(HasSubstr("copy_")), Not(HasSubstr("allocate"))));
}

TEST(Updates, TheCopyStaysWhereAStoreCouldShow) {
  const auto is_copied = [](const std::string& layout, const std::string& between) {
    return UpdatingSteps(fmt::format("g(x: {0}) -> z {{ e: f32[8,8] = aten::exp(x) $ {1} "
                                     "done: {0} = aten::copy_(x, e) ! }}",
                                     layout, between))
               .find("copy_") != std::string::npos;
  };
  const std::string reads_new = "z: f32[8,8] = aten::cumsum(e) <dim=0> $";
  EXPECT_FALSE(is_copied("f32[8,8]", reads_new));
  EXPECT_FALSE(is_copied("f32[8,8] strides[2,20]", reads_new));
  EXPECT_TRUE(is_copied("f32[8,8] strides[2,14]", reads_new));
  EXPECT_TRUE(is_copied("f32[8,8]", "z: f32[8,8] = aten::mm(e, x) $"));
  EXPECT_TRUE(is_copied("f32[8,8]", "z: f32[8,8] = aten::normal_like(e) @traits(random)"));
  EXPECT_TRUE(is_copied("f32[8,8]", "z: f32[8,8] = custom::holds(x) @traits(pure, view)"));
}

// The slice of a product is computed anew, from a slice of x.
TEST(Updates, AViewAmongTheFinalCopiesSeesOldValues) {
  const std::string steps = UpdatingSteps(R"(g(x: f32[8,8], y: f32[8,8], w: f32[4,8]) -> a, b {
    m: f32[8,8] = aten::mul.Tensor(x, y) $
    c: f32[8,8] = aten::cumsum(y) <dim=0> $
    a: f32[8,8] = aten::copy_(x, c) !
    s: f32[4,8] = aten::slice.Tensor(m) <dim=0, start=0, end=4> &
    b: f32[4,8] = aten::copy_(w, s) !
  })",
                                          {"x", "w"});
  EXPECT_THAT(steps, testing::ContainsRegex("written into w(.|\n)*copy_\\(x"));
}

TEST(Updates, AGraphWithABackwardPassHasNone) {
  EXPECT_THAT(ErrorOf(BuildUpdating(R"(g(x: f32[8]) -> y, t { y: f32[8] = aten::exp(x) $
      t: f32[8] = python::start_backward(y) <graphkiln.forward_results=1> @traits(starts_backward, writes_input) })")),
              HasSubstr("can have no updated inputs"));
  EXPECT_THAT(ErrorOf(BuildUpdating("g(w: f32[8]) -> y { y: f32[8] = aten::exp(w) $ }")),
              HasSubstr(R"(the updated input "x" is no argument)"));
}

TEST(UpdateChecker, RefusesAWriteThatTheJobDoesNotExpect) {
  using E = v1::Executable&;
  using R = v1::Routine&;
  using L = v1::Launch&;
  EXPECT_EQ(FaultOfUpdate([](E, R, L) {}), "");
  EXPECT_THAT(FaultOfUpdate([](E, R r, L) { r.clear_updated(); }), HasSubstr("is not listed as updated"));
  EXPECT_THAT(FaultOfUpdate([](E, R r, L l) { r.add_updated(l.outputs(0)); }), HasSubstr("is no argument"));
  EXPECT_THAT(FaultOfUpdate([](E, R r, L) { r.add_updated(r.updated(0)); }), HasSubstr("is listed twice"));
  EXPECT_THAT(FaultOfUpdate([](E e, R, L) { e.mutable_backward(); }), HasSubstr("for inference"));
  EXPECT_THAT(FaultOfUpdate([](E, R, L l) { l.mutable_updates(0)->set_output(1); }),
              HasSubstr("does not fit its kernel"));
  EXPECT_THAT(FaultOfUpdate([](E, R, L l) { l.clear_updates(); }), HasSubstr("has no new memory"));
  EXPECT_THAT(FaultOfUpdate([](E, R r, L) { r.add_steps()->mutable_free()->add_variables(r.updated(0)); }),
              HasSubstr("is not this routine's to free"));
  EXPECT_THAT(FaultOfUpdate([](E, R r, L) { r.mutable_steps()->SwapElements(0, 1); }),
              HasSubstr("is conformed after an op may have viewed it"));
}

TEST(UpdateChecker, RefusesAWriteThatCouldShow) {
  using E = v1::Executable&;
  using R = v1::Routine&;
  using L = v1::Launch&;
  constexpr const char* kGone = "is read after an output has reused its memory";
  EXPECT_THAT(FaultOfUpdate([](E, R r, L) { r.add_results(r.updated(0)); }), HasSubstr(kGone));
  EXPECT_THAT(FaultOfUpdate([](E, R r, L) {
                const int reader =
                    PlaceOf(r, [](const v1::Step& s) { return s.call().op() == "aten::cumsum"; });
                const auto steps = r.mutable_steps()->pointer_begin();
                std::rotate(steps + reader, steps + reader + 2, r.mutable_steps()->pointer_end());
              }),
              HasSubstr(kGone));

  constexpr const char* kInexact = "is updated, but not element by element";
  const auto read_by = [](E e) -> v1::Kernel::Operand& { return *e.mutable_kernels(0)->mutable_operands(0); };
  EXPECT_THAT(FaultOfUpdate([&](E e, R, L) { read_by(e).set_pass(1); }), HasSubstr(kInexact));
  EXPECT_THAT(FaultOfUpdate([&](E e, R, L) { read_by(e).mutable_offset()->set_constant(1); }),
              HasSubstr(kInexact));
  EXPECT_THAT(FaultOfUpdate([&](E e, R, L) { read_by(e).mutable_strides(0)->set_constant(0); }),
              HasSubstr(kInexact));
  EXPECT_THAT(FaultOfUpdate([](E e, R, L) { e.mutable_kernels(0)->mutable_loops(0)->set_constant(128); }),
              HasSubstr(kInexact));
  EXPECT_THAT(FaultOfUpdate([](E e, R r, L) {
                v1::Layout& layout = *e.mutable_layouts(
                    static_cast<int>(e.variables(static_cast<int>(r.updated(0))).layout()));
                layout.set_strides(0, layout.strides(1));
              }),
              HasSubstr(kInexact));
}

}  // namespace
}  // namespace graphkiln::executable
