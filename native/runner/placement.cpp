#include "runner/placement.h"

namespace edgeproof {

Json PlacementProbe::watch(Context& context, const llama_token* tokens, int count) {
    seen_.clear();
    tallies_ = {{"weights", {}}, {"kv", {}}, {"ops", {}}, {"matmuls", {}}, {"flash_attention", {}}};
    context.clear();
    watching_ = true;
    context.append(tokens, count);
    watching_ = false;
    Json result;
    for (const auto& [name, tally] : tallies_) result.add(name, tally);
    return result;
}

bool PlacementProbe::see(ggml_tensor* node, bool ask, void* probe) {
    auto* self = static_cast<PlacementProbe*>(probe);
    if (ask && self->watching_) self->record(node);
    return !ask;  // We need no values, so the scheduler need not stop at any node.
}

void PlacementProbe::record(const ggml_tensor* node) {
    // The scheduler puts a result in the compute buffer of the backend that runs the operation.
    if (!node->view_src && node->buffer && node->op != GGML_OP_NONE && seen_.insert(node).second) {
        const std::string where = ggml_backend_buffer_name(node->buffer);
        ++tallies_["ops"][where];
        if (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) ++tallies_["matmuls"][where];
        if (node->op == GGML_OP_FLASH_ATTN_EXT) ++tallies_["flash_attention"][where];
    }
    for (const ggml_tensor* source : node->src) {
        if (source && source->view_src) source = source->view_src;
        if (!source || !source->buffer || source->op != GGML_OP_NONE) continue;
        const bool weight =
            ggml_backend_buffer_get_usage(source->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
        const bool cache = std::string_view(source->name).substr(0, 6) == "cache_";
        if ((weight || cache) && seen_.insert(source).second) {
            tallies_[cache ? "kv" : "weights"][ggml_backend_buffer_name(source->buffer)] +=
                ggml_nbytes(source);
        }
    }
}

}  // namespace edgeproof
