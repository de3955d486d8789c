#pragma once

#include <string>

#include "core/base/status.h"

namespace graphkiln::client {

// Whatever answers compile requests: a Connection, or a service in this process.
class Backend {
 public:
  virtual ~Backend() = default;

  // A serialised CompileRequest in, a serialised CompileResponse out.
  virtual StatusOr<std::string> Compile(const std::string& request) = 0;
};

}  // namespace graphkiln::client
