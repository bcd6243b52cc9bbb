#include "engine/template.h"

#include "core/error.h"
#include "core/utf8.h"

#if EDGEPROOF_JINJA
#include <jinja/parser.h>
#include <jinja/runtime.h>
#include <json.h>
#endif

namespace edgeproof {
namespace {

std::string chatml(const std::vector<Message>& messages, bool for_reply) {
    std::string text;
    for (const Message& message : messages) {
        text += "<|im_start|>" + message.role + "\n" + message.content + "<|im_end|>\n";
    }
    return for_reply ? text + "<|im_start|>assistant\n" : text;
}

#if EDGEPROOF_JINJA

// Caches the last template, because parsing takes far longer than running and an app rarely changes it.
jinja::program& parsed(const std::string& source) {
    thread_local std::string last_source;
    thread_local jinja::program program;
    if (source != last_source) {
        program = jinja::parse_from_tokens(jinja::lexer().tokenize(source));
        last_source = source;
    }
    return program;
}

std::string run(const ChatTemplate& chat, common_json variables) {
    variables["bos_token"] = valid_utf8(chat.bos);
    variables["eos_token"] = valid_utf8(chat.eos);
    try {
        jinja::context context(chat.source);
        if (chat.today) context.current_time = chat.today;
        jinja::global_from_json(context, variables, false);
        jinja::runtime runtime(context);
        return jinja::runtime::gather_string_parts(runtime.execute(parsed(chat.source)))->as_string().str();
    } catch (const std::exception& error) {
        throw Error(std::string("the model's chat template refused this conversation: ") + error.what());
    }
}

Rendered render_with_template(const ChatTemplate& chat, const std::vector<Message>& messages,
                              bool for_reply) {
    common_json turns = common_json::array();
    for (const Message& message : messages) {
        turns.push_back(common_json::object(
            {{"role", valid_utf8(message.role)}, {"content", valid_utf8(message.content)}}));
    }
    // As in transformers, which the templates were written for, `tools` and `documents` are defined.
    const common_json variables = common_json::object({{"messages", turns},
                                                       {"tools", nullptr},
                                                       {"documents", nullptr},
                                                       {"add_generation_prompt", for_reply},
                                                       {"enable_thinking", chat.thinking}});
    return {run(chat, variables), true};
}

#else

Rendered render_with_template(const ChatTemplate& chat, const std::vector<Message>& messages,
                              bool for_reply) {
    return {render_by_family(chat, messages, for_reply).value_or(chatml(messages, for_reply))};
}

#endif

}  // namespace

ChatTemplate ChatTemplate::of(const llama_model* model, bool thinking) {
    const llama_vocab* vocab = llama_model_get_vocab(model);
    if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE) return {};
    const auto spelling = [&](llama_token token) {
        return token < 0 ? "" : llama_vocab_get_text(vocab, token);
    };
    const char* source = llama_model_chat_template(model, nullptr);
    return {source ? source : "", spelling(llama_vocab_bos(vocab)), spelling(llama_vocab_eos(vocab)),
            thinking};
}

Rendered render_chat(const ChatTemplate& chat, const std::vector<Message>& messages, bool for_reply) {
    return chat.source.empty() ? Rendered{chatml(messages, for_reply)}
                               : render_with_template(chat, messages, for_reply);
}

std::optional<std::string> render_by_family(const ChatTemplate& chat, const std::vector<Message>& messages,
                                            bool for_reply) {
    std::vector<llama_chat_message> turns;
    for (const Message& message : messages) turns.push_back({message.role.c_str(), message.content.c_str()});
    const auto apply = [&](std::string& text) {
        return llama_chat_apply_template(chat.source.c_str(), turns.data(), turns.size(), for_reply,
                                         text.data(), static_cast<int>(text.size()));
    };
    std::string text;
    const int size = apply(text);
    if (size < 0) return std::nullopt;
    text.resize(static_cast<size_t>(size));
    apply(text);
    return text;
}

#if EDGEPROOF_JINJA
std::string run_jinja(const ChatTemplate& chat, const std::string& variables) {
    return run(chat, common_json::parse(variables));
}
#endif

}  // namespace edgeproof
