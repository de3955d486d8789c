// Sends a model file through a server, and then a graph that is built here.
#include <iostream>

#include <graphkiln/client.h>

namespace {

int Fail(const absl::Status& status) {
  std::cerr << status.message() << '\n';
  return 1;
}

graphkiln::Graph TwoRelus() {
  graphkiln::Graph graph(graphkiln::StandardOps());
  graphkiln::Builder build(graph);
  const auto x =
      build.Input("x", {graphkiln::DType::kF32, graphkiln::Dims{graphkiln::Dim::Symbol("batch"), 3}});
  build.Output(build.Emit("Relu", {build.Emit("Relu", {x})}));
  return graph;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 4) return Fail(absl::InvalidArgumentError("usage: optimise HOST:PORT IN.onnx OUT.onnx"));
  auto server = graphkiln::client::Connection::Open(argv[1], {.timeout = std::chrono::seconds(60)});
  if (!server.ok()) return Fail(server.status());

  const auto report = graphkiln::client::CompileFile(*server, argv[2], argv[3]);
  if (!report.ok()) return Fail(report.status());
  std::cout << report->steps << " steps\n";

  const auto compiled = graphkiln::client::CompileGraph(*server, TwoRelus());
  if (!compiled.ok()) return Fail(compiled.status());
  std::cout << graphkiln::PrintText(compiled->graph);
}
