// Loop nests: their text form, their verifier, and what every target makes of them.
#include <functional>

#include "core/kernels/ir/nest_printer.h"
#include "core/kernels/ir/nest_verifier.h"
#include "core/kernels/pipeline.h"
#include "tests/support/testing.h"

namespace graphkiln::kernels {
namespace {

// The text that the compiler gets takes the place of the binary.
CompiledKernel OnlyKernelOf(const std::string& text, const Target* target = AllTargets()[0]) {
  Graph graph = GraphOf(text);
  LoweringContext context{{FoldBudget(graph, 0)}};
  context.target = target;
  context.compile = [](std::span<const std::string> sources, const Target&) {
    return std::vector<StatusOr<std::string>>(sources.begin(), sources.end());
  };
  EXPECT_EQ(ErrorOf(MakeKernels(KernelPipeline(), graph, context)), "");
  EXPECT_EQ(context.kernels.size(), 1);
  return context.kernels.at(0);
}

constexpr const char* kRootMeanSquareNorm = R"(
  g(x: f32[n,64], w: bf16[64]) -> y {
    s: f32[n,64] = aten::mul.Tensor(x, x) @traits(pure)
    m: f32[n,1] = aten::mean.dim(s) <dim=[1], keepdim=1> @traits(pure)
    r: f32[n,1] = aten::rsqrt(m) @traits(pure)
    z: f32[n,64] = aten::mul.Tensor(x, r) @traits(pure)
    y: f32[n,64] = aten::mul.Tensor(z, w) @traits(pure)
  })";

constexpr const char* kColumnSum =
    "g(x: f32[5,90,9]) -> y { y: f32[5,9] = aten::sum.dim_IntList(x) <dim=[1]> @traits(pure) }";

TEST(LoopNests, ANormReducesAlongItsRows) {
  EXPECT_EQ(ToString(OnlyKernelOf(kRootMeanSquareNorm).nest), R"(kernel(b0: f32, b1: bf16) -> (b2: f32)
  for i0 < n0 (outer)
    for i1 < n1 (inner)
      v0: f32 = load b0[n2 + i0*n3 + i1]
      v1: bf16 = load b1[n4 + i1]
      v2: f32 = mul v0, v0
      v3: f32 = mean v2 over i1
      v4: f32 = sqrt v3
      v5: f32 = scalar 1
      v6: f32 = div v5, v4
      v7: f32 = mul v0, v6
      v8: f32 = mul v7, v1
      store b2[i0*n5 + i1], v8
)");
}

TEST(LoopNests, AColumnSumReducesAcrossRows) {
  EXPECT_EQ(ToString(OnlyKernelOf(kColumnSum).nest), R"(kernel(b0: f32) -> (b1: f32)
  for i0 < n0 (batch)
    for i1 < n1 (outer)
      for i2 < n2 (inner)
        v0: f32 = load b0[n3 + i0*n4 + i1*n5 + i2]
        v1: f32 = sum v0 over i1
        store b1[i0*n6 + i2], v1
)");
}

TEST(LoopNests, EachBufferHasItsIndex) {
  const LoopNest nest = OnlyKernelOf(kColumnSum).nest;
  EXPECT_TRUE(nest.IndexInto(0).offset.is_parameter);
  EXPECT_TRUE(nest.IndexInto(1).offset.Is(0));
  EXPECT_TRUE(nest.IndexInto(1).strides[1].Is(0));
}

TEST(LoopNests, EveryTargetsCompilerGetsItsPreludeAndThenTheSource) {
  for (const Target* target : AllTargets()) {
    EXPECT_EQ(Unwrap(FindTarget(target->name())), target);
    const CompiledKernel kernel = OnlyKernelOf(kRootMeanSquareNorm, target);
    EXPECT_EQ(kernel.binary, target->Prelude() + '\n' + kernel.code.source);
  }
}

TEST(LoopNests, ASoftmaxWaitsInItsOutputAndSoReadsItsInputInTwoOfThreePasses) {
  const CompiledKernel kernel =
      OnlyKernelOf("g(x: f32[9,64]) -> y { y: f32[9,64] = aten::_softmax(x) <dim=1> @traits(pure) }");
  EXPECT_THAT(kernel.code.passes, ElementsAre(1, 1));
}

Address& AddressIn(LoopNest& nest, size_t position) {
  return std::get<Address>(nest.instructions[position].immediate);
}

using N = LoopNest&;
using Faults = std::vector<std::pair<std::string, std::function<void(N)>>>;

void ExpectRefused(const LoopNest& sound, const Faults& faults) {
  ASSERT_EQ(ErrorOf(Verify(sound)), "");
  for (const auto& [message, damage] : faults) {
    LoopNest broken = sound;
    damage(broken);
    EXPECT_THAT(ErrorOf(Verify(broken)), HasSubstr(message));
  }
}

// The column sum's instructions are a load, the sum and a store.
TEST(LoopNests, TheVerifierRefusesBrokenOnes) {
  const Faults faults = {
      {"not in the order", [](N n) { std::swap(n.loops[0], n.loops[1]); }},
      {"no inner loop", [](N n) { n.loops[2].role = LoopRole::kOuter; }},
      {"the size 9 must be a parameter", [](N n) { n.loops[2].size = Size::Constant(9); }},
      {"instruction 2: there is no parameter 6", [](N n) { --n.parameter_count; }},
      {"there is no parameter 7", [](N n) { AddressIn(n, 0).index.offset = Size::Parameter(7); }},
      {"2 strides for 3 loops", [](N n) { AddressIn(n, 0).index.strides.pop_back(); }},
      {"there is no buffer 2", [](N n) { AddressIn(n, 0).buffer = 2; }},
      {"loads from an output", [](N n) { AddressIn(n, 0).buffer = 1; }},
      {"stores to an input", [](N n) { AddressIn(n, 2).buffer = 0; }},
      {"a buffer of bf16 as f32", [](N n) { n.buffers[0].dtype = DType::kBF16; }},
      {"stores a value of f32 as bool",
       [](N n) { n.buffers[1].dtype = n.instructions[2].dtype = DType::kBool; }},
      {"sum cannot have the type i64", [](N n) { n.instructions[1].dtype = DType::kI64; }},
      {"load cannot have the type c64", [](N n) { n.instructions[0].dtype = DType::kC64; }},
      {"an input comes after an output", [](N n) { n.buffers.emplace_back(); }},
      {"buffer 1 has 0 loads and stores", [](N n) { n.instructions.pop_back(); }},
      {"buffer 1 has 2 loads and stores", [](N n) { n.instructions.push_back(n.instructions[2]); }},
      {"no such form of \"product\"", [](N n) { n.instructions[1].prim = Prim::kProduct; }},
      {"no such form of \"exp\"", [](N n) { n.instructions[1].prim = Prim::kExp; }},
      {"no such form of \"load\"", [](N n) { n.instructions[0].immediate = 1.0; }},
      {"no such form of \"sum\"",
       [](N n) { n.instructions[1].immediate = ReductionDomain{LoopRole::kBatch}; }},
      {"sum has 2 operands, and takes 1", [](N n) { n.instructions[1].operands = {0, 0}; }},
      {"operand 1 is not an earlier value", [](N n) { n.instructions[1].operands = {1}; }},
      {"operand 2 is not an earlier value",
       [](N n) { n.instructions.push_back({Prim::kNeg, DType::kF32, {2}}); }},
      {"not complete yet", [](N n) { n.instructions.push_back({Prim::kNeg, DType::kF32, {1}}); }},
      {"in each row", [](N n) { AddressIn(n, 2).index.strides[1] = Size::Constant(1); }},
  };
  ExpectRefused(OnlyKernelOf(kColumnSum).nest, faults);
}

constexpr const char* kLookup = R"(
  g(table: i32[90,70], ids: i64[80]) -> y {
    rows: i32[80,70] = aten::embedding(table, ids) @traits(pure)
    wide: i64[80,70] = aten::_to_copy(rows) @traits(pure)
    y: i64[80,70] = aten::add.Tensor(wide) <other=9007199254740993> @traits(pure)
  })";

TEST(LoopNests, AGatherBoundsItsIndexAndIntegersAreExact) {
  const CompiledKernel kernel = OnlyKernelOf(kLookup);
  EXPECT_EQ(ToString(kernel.nest), R"(kernel(b0: i32, b1: i64) -> (b2: i64)
  for i0 < n0 (outer)
    for i1 < n1 (inner)
      v0: i64 = load b1[n3 + i0]
      v1: i32 = gather b0[n2 + i1 + (v0 < n4)*n5]
      v2: i64 = copy v1
      v3: i64 = scalar 9007199254740993
      v4: i64 = add v2, v3
      store b2[i0*n6 + i1], v4
)");
  EXPECT_GT(kernel.code.passes[0], kernel.code.passes[2]);
}

TEST(LoopNests, PaddingIsAGatherWithAFallback) {
  const CompiledKernel kernel = OnlyKernelOf(
      "g(x: f32[9]) -> y { y: f32[12] = aten::constant_pad_nd(x) <pad=[1,2], value=7> @traits(pure) }");
  EXPECT_EQ(ToString(kernel.nest), R"(kernel(b0: f32) -> (b1: f32)
  for i0 < n0 (inner)
    v0: i64 = position n2 + i0
    v1: f32 = scalar 7
    v2: f32 = gather_or b0[n1 + (v0 < n3)*1], v1
    store b1[i0], v2
)");
}

TEST(LoopNests, TheVerifierRefusesMixedTypesAndBrokenGathers) {
  const Faults faults = {
      {"its index 0 is no integer", [](N n) { n.buffers[1].dtype = n.instructions[0].dtype = DType::kF32; }},
      {"no such form of \"gather\"", [](N n) { AddressIn(n, 1).indexed.clear(); }},
      {"no such form of \"store\"", [](N n) { AddressIn(n, 5).indexed = AddressIn(n, 1).indexed; }},
      {"the size 90 must be a parameter", [](N n) { AddressIn(n, 1).indexed[0].size = Size::Constant(90); }},
      {"gather_or has 1 operands, and takes 2", [](N n) { n.instructions[1].prim = Prim::kGatherOr; }},
      {"its fallback is no i32",
       [](N n) {
         n.instructions[1].prim = Prim::kGatherOr;
         n.instructions[1].operands = {0, 0};
       }},
      {"no such form of \"scalar\"", [](N n) { n.instructions[3].immediate = 1.0; }},
      {"add cannot take f32 as its operand 0", [](N n) { n.instructions[2].dtype = DType::kF32; }},
      {"div cannot take i64 as its operand 0", [](N n) { n.instructions[4].prim = Prim::kDiv; }},
      {"add cannot have the type i32", [](N n) { n.instructions[4].dtype = DType::kI32; }},
      {"less cannot have the type i64", [](N n) { n.instructions[4].prim = Prim::kLess; }},
  };
  ExpectRefused(OnlyKernelOf(kLookup).nest, faults);
}

}  // namespace
}  // namespace graphkiln::kernels
