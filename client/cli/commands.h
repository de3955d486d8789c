// The commands of the graphkiln binary. main.cc turns flags into these structs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/cpp/connection.h"
#include "core/base/status.h"
#include "core/ir/node_filter.h"
#include "server/grpc_server.h"

namespace graphkiln::cli {

// With no server named, the same service runs in this process.
struct Target {
  std::string server;
  int timeout_seconds = client::kDefaultTimeout.count();
  std::string dump_dir;
  bool verbose = false;
};

struct ServeCommand {
  ServerOptions server;
  ServiceOptions service;
  std::string log_level = "info";
  bool stop_with_stdin = false;
};

struct CompileCommand {
  Target target;
  std::string input;
  std::string output;
  v1::CompileRequest settings;
  std::string save_request;
  bool json = false;
};

struct ReplayCommand {
  Target target;
  std::string input;
  bool json = false;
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
  std::vector<uint32_t> compare;
  bool json = false;
};

Status Run(const ServeCommand& command);
Status Run(const CompileCommand& command);
Status Run(const ReplayCommand& command);
Status Run(const InspectCommand& command);
Status Run(const DrawCommand& command);
Status Run(const PassesCommand& command);
Status Run(const RecordsCommand& command);
Status Run(const RanksCommand& command);

}  // namespace graphkiln::cli
