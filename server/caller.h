#pragma once

#include <string>

namespace graphkiln {

// Who makes a call, as far as the server has made sure of it.
struct Caller {
  std::string name;  // Empty without authentication.
  bool is_operator = false;
  std::string user_agent;  // As it says itself, and so only for messages.
};

}  // namespace graphkiln
