// Replies of the runner and of the C binding.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace edgeproof {

using Json = nlohmann::json;

// A path or a message of llama.cpp's may hold invalid UTF-8, which must not lose us the reply.
inline std::string one_line(const Json& reply) {
    return reply.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace edgeproof
