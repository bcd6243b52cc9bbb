// What a device left to the CPU in one graph, and why.
#pragma once

#include <ggml-backend.h>

#include <vector>

#include "core/json.h"

namespace edgeproof {

// `nodes` are in the order in which they ran. It puts altered copies of them to the device, which no
// scheduler does, so it is for preflight alone.
Json describe_fallbacks(const std::vector<const ggml_tensor*>& nodes, ggml_backend_dev_t device);

}  // namespace edgeproof
