#include <spdlog/logger.h>

#include "client/cpp/compile.h"
#include "client/cpp/connection.h"
#include "client/cpp/weight_vault.h"
#include "core/ir/builder.h"
#include "core/ir/load_stage.h"
#include "server/edge/grpc_server.h"
#include "tests/support/testing.h"

namespace graphkiln::client {
namespace {

TEST(WeightVault, OnlyWhatPassesMustReadTravels) {
  const std::string original = PrintText(GraphOf(R"(g(x) -> y {
    const bias = f32[1]{0.5}
    const gain = f32[2]{1, 1}
    const quantised_bias = i32[2]{0, 0}
    const step = f32[]{0.1}
    const half = f32[]{0.5}
    const size = i32[2]{2, 3}
    const axes = i64[1]{0}
    listed = Constant() <value_floats=[1.5, 2.5]>
    target = Cast(size) <to=7>
    a = DequantizeLinear(quantised_bias, step)
    b = Sum(x, a, bias, gain, half, listed)
    c = Reshape(b, target)
    y = acme::Forest(c, axes) <depth=3, leaves=[0.25, 0.75], table=f32[1]{9}>
  })"));
  Graph graph = GraphOf(original);
  const WeightVault vault(graph);
  EXPECT_EQ(PrintText(graph), PrintText(GraphOf(R"(g(x) -> y {
    const bias = f32[1] weight(0)
    const gain = f32[2] weight(1, ones)
    const quantised_bias = i32[2] weight(2)
    const step = f32[] weight(3)
    const half = f32[]{0.5}
    const size = i32[2]{2, 3}
    const axes = i64[1]{0}
    listed = Constant() <value_floats=f32[2] weight(4)>
    target = Cast(size) <to=7>
    a = DequantizeLinear(quantised_bias, step)
    b = Sum(x, a, bias, gain, half, listed)
    c = Reshape(b, target)
    y = acme::Forest(c, axes) <depth=3, leaves=opaque(5), table=f32[1] weight(6)>
  })")));
  ASSERT_TRUE(vault.Restore(graph).ok());
  EXPECT_EQ(PrintText(graph), original);

  Graph forged = GraphOf("g() -> k { const k = f32[100] weight(0) }");
  EXPECT_THAT(ErrorOf(vault.Restore(forged)), HasSubstr("never sent"));
}

TEST(Client, ABuiltGraphGoesThroughARealServer) {
  Service service({}, std::make_shared<spdlog::logger>("silent"));
  const auto server = Unwrap(GrpcServer::Start({.listen = "127.0.0.1:0", .metrics_listen = ""}, service));
  Connection connection(server->address());

  Graph graph(StandardOps());
  Builder b(graph);
  const ValueId x = b.Input("x", {DType::kF32, Dims{Dim::Symbol("n"), 2}});
  const ValueId w = b.Emit("Transpose", {b.Constant(MakeTensor<float>(DType::kF32, {2, 2}, {1, 2, 3, 4}))});
  b.Output(b.Emit("MatMul", {b.Emit("Identity", {x}), w}));

  const Compiled compiled = Unwrap(CompileGraph(connection, std::move(graph)));
  ASSERT_EQ(compiled.plan.steps.size(), 1);
  const Node& product = compiled.graph.node(compiled.plan.steps[0].node);
  EXPECT_EQ(compiled.graph.name(product.inputs[0]), "x");
  EXPECT_THAT(ReadElements<float>(Unwrap(LoadStage(compiled.graph).Take(product.inputs[1]))),
              ElementsAre(1, 3, 2, 4));
  EXPECT_EQ(Unwrap(connection.ListRecords({})).records(0).request_id(),
            compiled.report.response.request_id());

  const Status refused =
      CompileGraph(connection, GraphOf("g(x: f32[2]) -> y { y = Softmax(x) <axis=3> }")).status();
  EXPECT_TRUE(absl::IsInvalidArgument(refused));
  EXPECT_THAT(ErrorOf(refused), HasSubstr("axis 3 is out of range"));
}

}  // namespace
}  // namespace graphkiln::client
