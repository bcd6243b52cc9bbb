#include "engine/prompt_feeder.h"

#include <algorithm>

namespace edgeproof {
namespace {

constexpr int kWideBatch = 64;  // From this size on, ggml's CPU backend uses tiled flash attention.

}  // namespace

PromptFeeder::PromptFeeder(Context& context, int ubatch, bool reuse)
    : context_(context), ubatch_(ubatch), reuse_(reuse) {}

void PromptFeeder::clear() {
    kept_.clear();
    checkpoint_ = {};
    context_.clear();
}

// Rolls the context back to the longest kept prefix of `prompt`, of at most `max_length` tokens. Returns its
// length.
int PromptFeeder::roll_back(const Tokens& prompt, int max_length) {
    const auto differing = std::mismatch(kept_.begin(), kept_.end(), prompt.begin(), prompt.end()).first;
    const int shared = std::min(static_cast<int>(differing - kept_.begin()), max_length);
    if (shared > 0 && context_.can_truncate()) {
        context_.truncate(shared);
        kept_.resize(static_cast<size_t>(shared));
    } else if (shared > 0 && shared == static_cast<int>(kept_.size())) {
        context_.restore(checkpoint_, shared);
    } else {
        clear();
    }
    return static_cast<int>(kept_.size());
}

int PromptFeeder::feed(const Tokens& prompt, const std::atomic<bool>& cancelled) {
    const int length = static_cast<int>(prompt.size());
    const int wide = std::min(kWideBatch, ubatch_);
    // Without reuse, the tokens up to `wide_end` would be in wide batches, and the rest in one narrow batch.
    const int last_batch = length % ubatch_;
    const int wide_end = last_batch < wide ? length - last_batch : length;
    const int reused = roll_back(prompt, wide_end - wide);
    int done = reused;
    // `evenly` makes the batches equal in size, so that the last one is not narrow.
    const auto feed_until = [&](int end, bool evenly) {
        while (done < end && !cancelled) {
            const int batches = (end - done + ubatch_ - 1) / ubatch_;
            const int size = evenly ? (end - done) / batches : std::min(ubatch_, end - done);
            if (context_.append_unless_stopped(cancelled, prompt.data() + done, size)) done += size;
        }
    };
    if (reuse_) {
        // The next turn often rewrites the assistant's header, so the checkpoint is one wide batch before the
        // end.
        const int keep = context_.can_truncate() ? wide_end : wide_end - wide;
        if (keep - done >= wide) {
            feed_until(keep, true);
            // A cancelled batch leaves recurrent state that matches no prefix, so keep the earlier
            // checkpoint.
            if (cancelled && !context_.can_truncate()) return reused;
            if (!context_.can_truncate()) context_.save(checkpoint_);
            kept_.assign(prompt.begin(), prompt.begin() + done);
        }
        feed_until(wide_end, true);
    }
    feed_until(length, false);
    return reused;
}

}  // namespace edgeproof
