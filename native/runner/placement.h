// Where weights, cache and operations really are, read from the scheduled graph. Logs only echo the request.
#pragma once

#include <set>

#include "core/context.h"
#include "core/json.h"

namespace edgeproof {

class PlacementProbe {
 public:
    Observer observer() { return {&PlacementProbe::see, this}; }

    // Bytes, operation counts and multiply-adds by buffer name, for the graph that evaluates these tokens.
    Json watch(Context& context, const llama_token* tokens, int count);

 private:
    static bool see(ggml_tensor* node, bool ask, void* probe);
    void record(const ggml_tensor* node);

    bool watching_ = false;
    std::set<const ggml_tensor*> seen_;
    std::map<std::string, std::map<std::string, uint64_t>> tallies_;
};

}  // namespace edgeproof
