// The commands of the graphkiln binary. main.cc and the files named *_flags.cc turn flags into these structs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/cpp/compile.h"
#include "client/cpp/connection.h"
#include "core/base/status.h"
#include "core/ir/node_filter.h"
#include "server/edge/grpc_server.h"
#include "server/log.h"

namespace graphkiln::cli {

// With no server named, the same service runs in this process.
struct Target {
  std::string server;
  client::ConnectionOptions connection;
  std::string dump_dir;
  bool verbose = false;
};

struct ServeCommand {
  ServerOptions server;
  ServiceOptions service;
  StoreOptions store;
  std::string log_level = "info";
  LogFormat log_format = LogFormat::kText;
  std::chrono::seconds drain_delay{0};
  bool stop_with_stdin = false;
};

struct CompileCommand {
  Target target;
  std::string input;
  std::string output;
  v1::CompileRequest settings;
  client::FileOptions file_options;
  std::string save_request;
  std::string plan;
  std::string executable;
  bool check = false;
  std::optional<double> tolerance;
  bool details = false;
  bool json = false;
};

struct ReportCommand {
  Target target;
  std::string input;
  std::string output;
  std::string trace;
  v1::CompileRequest settings;
  client::FileOptions file_options;
};

struct PackCommand {
  std::string input;
  std::string output;
  std::optional<uint64_t> capacity;
  int effort = 0;  // In millions of steps. 0 for the default.
  bool json = false;
};

struct ReplayCommand {
  Target target;
  std::string input;
  std::string executable;
  bool json = false;
};

struct TrialCommand {
  std::string request;
  TrialSettings settings;
};

struct InspectCommand {
  std::string input;
  NodeCriteria criteria;
  bool layers = false;
  bool text = false;
  bool json = false;
};

struct DrawCommand {
  Target target;
  std::string input;
  std::string output;
  NodeCriteria highlight;
  bool planned = false;
};

struct PassesCommand {
  Target target;
  bool json = false;
};

struct RecordsCommand {
  Target target;
  v1::RecordFilter filter;
  bool export_now = false;
  bool show = false;
  bool json = false;
};

struct RanksCommand {
  std::vector<std::string> inputs;
  std::string job;
  std::optional<std::string> caller;
  std::vector<uint32_t> compare;
  bool json = false;
};

struct PurgeCommand {
  Target target;  // With no server named, the one at the default address is purged if it is there.
  bool local = false;
  bool json = false;
};

struct HealthCommand {
  std::string address = ServerOptions().metrics_listen;
};

struct BenchCommand {
  Target target;
  std::string input;  // Empty for a chain of `nodes` nodes.
  size_t nodes = 100;
  size_t graphs = 1;
  v1::CompileRequest settings;
  size_t concurrency = 1;
  double rate = 0;
  std::chrono::seconds duration{10};
  bool health = false;
  bool no_retry = false;
  bool json = false;
};

Status Run(const ServeCommand& command);
Status Run(const CompileCommand& command);
Status Run(const ReportCommand& command);
Status Run(const PackCommand& command);
Status Run(const ReplayCommand& command);
Status Run(const TrialCommand& command);
Status Run(const InspectCommand& command);
Status Run(const DrawCommand& command);
Status Run(const PassesCommand& command);
Status Run(const RecordsCommand& command);
Status Run(const RanksCommand& command);
Status Run(const PurgeCommand& command);
Status Run(const HealthCommand& command);
Status Run(const BenchCommand& command);

}  // namespace graphkiln::cli
