#include "engine/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"

namespace edgeproof {

// This runs for every token. Keeping a separate maximum for each lane lets the compiler vectorise it.
llama_token most_likely_token(Context& context) {
    constexpr size_t kLanes = 32;
    const float* logits = context.logits();
    const auto size = static_cast<size_t>(llama_vocab_n_tokens(context.vocab()));
    std::array<float, kLanes> highest;
    highest.fill(-INFINITY);
    int has_nan = 0;
    for (size_t start = 0; start < size; start += kLanes) {
        for (size_t lane = 0, lanes = std::min(kLanes, size - start); lane < lanes; ++lane) {
            highest[lane] = std::max(highest[lane], logits[start + lane]);
            has_nan |= std::isnan(logits[start + lane]);
        }
    }
    const float best = *std::max_element(highest.begin(), highest.end());
    if (has_nan || !std::isfinite(best)) throw Error("decoding failed: the logits are not finite");
    return static_cast<llama_token>(std::find(logits, logits + size, best) - logits);
}

Sampler::Sampler(const Sampling& settings) {
    if (settings.temperature == 0) return;
    const uint32_t seed = settings.seed < 0 ? LLAMA_DEFAULT_SEED : static_cast<uint32_t>(settings.seed);
    chain_.reset(llama_sampler_chain_init(llama_sampler_chain_default_params()));
    llama_sampler_chain_add(chain_.get(), llama_sampler_init_top_k(settings.top_k));
    llama_sampler_chain_add(chain_.get(), llama_sampler_init_top_p(settings.top_p, 1));
    llama_sampler_chain_add(chain_.get(), llama_sampler_init_min_p(settings.min_p, 1));
    llama_sampler_chain_add(chain_.get(), llama_sampler_init_temp(settings.temperature));
    llama_sampler_chain_add(chain_.get(), llama_sampler_init_dist(seed));
}

llama_token Sampler::choose(Context& context) {
    const llama_token best = most_likely_token(context);
    if (!chain_) return best;
    const float* logits = context.logits();
    candidates_.clear();
    for (llama_token id = 0, size = llama_vocab_n_tokens(context.vocab()); id < size; ++id) {
        // Subtract the highest logit, so that dividing by a tiny temperature cannot overflow.
        candidates_.push_back({id, logits[id] - logits[best], 0});
    }
    llama_token_data_array remaining = {candidates_.data(), candidates_.size(), -1, false};
    llama_sampler_apply(chain_.get(), &remaining);
    return remaining.data[remaining.selected].id;
}

}  // namespace edgeproof
