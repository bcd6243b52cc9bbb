#include "core/compat.h"

namespace edgeproof::compat {

std::string llama_version() { return ggml_commit(); }

void limit_outputs([[maybe_unused]] llama_context_params& parameters, [[maybe_unused]] int max_outputs) {
#if EDGEPROOF_HAS_OUTPUTS_MAX
    parameters.n_outputs_max = static_cast<uint32_t>(max_outputs);
#endif
}

#if EDGEPROOF_HAS_BATCH_EXT

struct Batch::Storage {
    explicit Storage(llama_context* context) : batch(llama_batch_ext_init(context)) {}
    ~Storage() { llama_batch_ext_free(batch); }
    llama_batch_ext* batch;
};

int Batch::process(const llama_token* tokens, int count, llama_pos first, bool all_logits) {
    llama_batch_ext* batch = storage_->batch;
    llama_batch_ext_clear(batch);
    for (int i = 0; i < count; ++i) {
        const int index = llama_batch_ext_add_token(batch, 0, tokens[i]);
        if (index < 0) return -1;
        const llama_pos position = first + i;
        llama_batch_ext_set_pos(batch, index, &position);
        llama_batch_ext_set_output_logits(batch, index, all_logits || i == count - 1);
    }
    return llama_process(context_, LLAMA_PROCESS_TYPE_DECODE, batch);
}

#else

struct Batch::Storage {
    explicit Storage(llama_context* context)
        : batch(llama_batch_init(static_cast<int32_t>(llama_n_batch(context)), 0, 1)) {}
    ~Storage() { llama_batch_free(batch); }
    llama_batch batch;
};

int Batch::process(const llama_token* tokens, int count, llama_pos first, bool all_logits) {
    llama_batch& batch = storage_->batch;
    batch.n_tokens = count;
    for (int i = 0; i < count; ++i) {
        batch.token[i] = tokens[i];
        batch.pos[i] = first + i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = all_logits || i == count - 1;
    }
    return llama_decode(context_, batch);
}

#endif

Batch::Batch(llama_context* context) : context_(context), storage_(std::make_unique<Storage>(context)) {}
Batch::~Batch() = default;

}  // namespace edgeproof::compat
