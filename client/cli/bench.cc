// The command bench: a load generator.
#include <atomic>
#include <ctime>
#include <thread>

#include "client/cli/bench_tally.h"
#include "client/cli/commands.h"
#include "client/cli/target.h"
#include "client/cpp/model_file.h"
#include "client/cpp/weight_vault.h"
#include "core/formats/wire.h"
#include "core/ir/builder.h"
#include "core/ops/standard_ops.h"

namespace graphkiln::cli {
namespace {

using BenchClock = std::chrono::steady_clock;

// A chain in which three nodes of five have something for a pass to do.
Graph MakeChain(size_t nodes) {
  constexpr std::array kOps = {"Relu", "Transpose", "Transpose", "Identity", "Tanh"};
  Graph graph(StandardOps());
  Builder build(graph);
  ValueId value = build.Input("x", {DType::kF32, Dims{Dim::Symbol("batch"), 64}});
  for (size_t i = 0; i < nodes; ++i) value = build.Emit(kOps.at(i % kOps.size()), {value});
  build.Output(value);
  return graph;
}

StatusOr<std::string> EncodeLoad(const BenchCommand& command) {
  if (command.input.empty()) return EncodeGraph(MakeChain(command.nodes));
  GK_ASSIGN_OR_RETURN(client::Model model, client::ReadModel(command.input));
  const client::WeightVault vault(model.graph);
  return EncodeGraph(model.graph);
}

class LoadGenerator {
 public:
  LoadGenerator(const BenchCommand& command, std::string graph, client::Connection& server, BenchTally& tally)
      : command_(command), graph_(std::move(graph)), server_(server), tally_(tally) {}

  // A later name replaces the earlier one, so each variant is a graph of its own to the cache and to a proxy.
  std::string Request(size_t variant) const {
    v1::Graph renamed;
    renamed.mutable_main()->set_name(fmt::format("bench_{}", variant));
    std::string request = command_.settings.SerializeAsString();
    AppendField(request, v1::CompileRequest::kGraphFieldNumber, graph_ + renamed.SerializeAsString());
    return request;
  }

  // Gives the time until the last answer.
  std::chrono::duration<double> Run() {
    start_ = BenchClock::now();
    std::vector<std::jthread> callers(command_.concurrency);
    for (std::jthread& caller : callers) caller = std::jthread([this] { KeepCalling(); });
    callers.clear();
    return BenchClock::now() - start_;
  }

 private:
  void KeepCalling() {
    while (true) {
      const size_t turn = next_turn_++;
      const std::chrono::duration<double> due(
          command_.rate > 0 ? static_cast<double>(turn + 1) / command_.rate : 0);
      if (due > command_.duration || BenchClock::now() - start_ > command_.duration) return;
      const size_t variant = (command_.health ? turn / 2 : turn) % command_.graphs;
      const std::string request = Request(variant);
      std::this_thread::sleep_until(start_ + due);
      const BenchClock::time_point sent = BenchClock::now();
      if (!command_.health || turn % 2 == 0) {
        const StatusOr<std::string> response = server_.Compile(request);
        tally_.AddCompile(variant, response, BenchClock::now() - sent);
      } else if (server_.CheckHealth().ok()) {
        tally_.AddHealthCheck(BenchClock::now() - sent);
      }
    }
  }

  const BenchCommand& command_;
  const std::string graph_;
  client::Connection& server_;
  BenchTally& tally_;
  BenchClock::time_point start_;
  std::atomic<size_t> next_turn_ = 0;
};

void PrintRows(const Json& report) {
  std::vector<Row> rows;
  for (const auto& [name, value] : report.items()) {
    if (!value.is_object()) {
      rows.push_back({name, value.dump()});
      continue;
    }
    for (const auto& [part, figure] : value.items())
      rows.push_back(
          {fmt::format("{} {}", name, part), figure.dump(-1, ' ', false, Json::error_handler_t::replace)});
  }
  PrintTable("<<", rows);
}

}  // namespace

Status Run(const BenchCommand& command) {
  GK_ASSIGN_OR_RETURN(std::string graph, EncodeLoad(command));
  BenchTally tally;
  Target target = command.target;
  target.connection.retries = !command.no_retry;
  target.connection.on_retry = [&] { tally.AddRetry(); };
  GK_ASSIGN_OR_RETURN(client::Connection server, Connect(target));
  LoadGenerator generator(command, std::move(graph), server, tally);

  // Connects, and spares us a whole run of one error.
  if (const Status first = server.Compile(generator.Request(0)).status(); !absl::IsResourceExhausted(first))
    GK_RETURN_IF_ERROR(first);
  const std::clock_t cpu_before = std::clock();
  const std::chrono::duration<double> elapsed = generator.Run();
  const Json report = tally.Report(elapsed, static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC);
  if (command.json) {
    PrintJson(report);
  } else {
    PrintRows(report);
  }
  return tally.different_results() == 0 ? OkStatus() : Internal("equal requests got different results");
}

}  // namespace graphkiln::cli
