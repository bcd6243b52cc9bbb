// Replies of the runner and of the C binding.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace edgeproof {

using Json = nlohmann::json;

// Replaces invalid UTF-8, which a path or a message from llama.cpp may contain, so that this never throws.
inline std::string one_line(const Json& reply) {
    return reply.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace edgeproof
