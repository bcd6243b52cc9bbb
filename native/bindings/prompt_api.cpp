// The three ways to build a chat prompt from a GGUF, so that Python can check them. They need no weights.
#include "bindings/reply.h"
#include "core/error.h"
#include "engine/prompt.h"

namespace {

using namespace edgeproof;

std::vector<Message> plain_messages(const Json& request) {
    std::vector<Message> messages;
    for (const Json& message : request.at("messages")) {
        const Json content = message.value("content", Json());
        if (request.contains("tools") || message.contains("tool_calls") ||
            !(content.is_null() || content.is_string())) {
            throw Error("this builder takes only a role and a text for each message, and no tools");
        }
        messages.push_back({message.at("role"), content.is_null() ? "" : content.get<std::string>()});
    }
    return messages;
}

// As common/chat.cpp does: drop the template's BOS token if the tokenizer will add one.
Tokens through_jinja(const llama_vocab* vocab, const ChatTemplate& chat, const std::string& request) {
    std::string text = run_jinja(chat, request);
    if (llama_vocab_get_add_bos(vocab) && text.compare(0, chat.bos.size(), chat.bos) == 0) {
        text.erase(0, chat.bos.size());
    }
    return tokenize(vocab, text, true, true);
}

// As examples/simple-chat does.
Tokens through_c_api(const llama_vocab* vocab, const ChatTemplate& chat, const Json& request) {
    const auto text =
        render_by_family(chat, plain_messages(request), request.value("add_generation_prompt", true));
    if (!text) throw Error("llama_chat_apply_template does not recognise this template");
    return tokenize(vocab, *text, true, true);
}

Tokens through_engine(const llama_vocab* vocab, ChatTemplate chat, const Json& request) {
    chat.thinking = request.value("enable_thinking", false);
    return Prompter(vocab, chat).chat(plain_messages(request), request.value("add_generation_prompt", true));
}

}  // namespace

// `source` is a template to use in place of the model's own, or null.
extern "C" __attribute__((visibility("default"))) const char* edgeproof_build_prompt(
    const llama_model* model, const char* builder, const char* source, int64_t today, const char* request) {
    return reply([&] {
        const llama_vocab* vocab = llama_model_get_vocab(model);
        ChatTemplate chat = ChatTemplate::of(model, false);
        if (source) chat.source = source;
        chat.today = static_cast<std::time_t>(today);
        const std::string name = builder;
        if (name == "jinja") return Json{{"tokens", through_jinja(vocab, chat, request)}};
        const Tokens tokens = name == "engine" ? through_engine(vocab, chat, Json::parse(request))
                                               : through_c_api(vocab, chat, Json::parse(request));
        return Json{{"tokens", tokens}};
    });
}
