// Choosing the next token from a context's logits.
#pragma once

#include "core/context.h"

namespace edgeproof {

// The argmax. Throws if the logits are not finite.
llama_token most_likely_token(Context& context);

// llama.cpp's own samplers, in the order in which its tools apply them.
class Sampler {
 public:
    explicit Sampler(const Sampling& settings = {});

    llama_token choose(Context& context);

 private:
    llama_sampler_ptr chain_;  // Null for greedy.
    std::vector<llama_token_data> candidates_;
};

}  // namespace edgeproof
