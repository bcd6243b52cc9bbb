// Feeds a prompt in batches. With `reuse`, it keeps the state for a later prompt that starts the same way.
//
// ggml's attention rounds differently for a wide batch, a narrow one and a single token, and that is enough
// to change greedy output. So only state that came from wide batches is kept, and each token of a new prompt
// goes through the kind of batch that it would go through without reuse.
#pragma once

#include <atomic>

#include "core/context.h"

namespace edgeproof {

class PromptFeeder {
 public:
    PromptFeeder(Context& context, int ubatch, bool reuse);

    // Returns how many leading tokens were reused. It stops early once `cancelled` is set.
    int feed(const Tokens& prompt, const std::atomic<bool>& cancelled);
    void clear();

 private:
    int roll_back(const Tokens& prompt, int max_length);

    Context& context_;
    int ubatch_;
    bool reuse_;
    Tokens kept_;       // The tokens whose state can be reused.
    State checkpoint_;  // The state after `kept_`, for contexts that cannot be truncated.
};

}  // namespace edgeproof
