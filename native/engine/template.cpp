#include "engine/template.h"

#include <llama.h>

#include "core/error.h"
#include "core/utf8.h"

#if EDGEPROOF_JINJA
#include <jinja/parser.h>
#include <jinja/runtime.h>
#include <json.h>
#endif

namespace edgeproof {
namespace {

std::string chatml(const std::vector<Message>& messages) {
    std::string text;
    for (const Message& message : messages) {
        text += "<|im_start|>" + message.role + "\n" + message.content + "<|im_end|>\n";
    }
    return text + "<|im_start|>assistant\n";
}

#if EDGEPROOF_JINJA

Rendered own_template(const ChatTemplate& chat, const std::vector<Message>& messages) {
    common_json turns = common_json::array();
    for (const Message& message : messages) {
        turns.push_back(common_json::object(
            {{"role", valid_utf8(message.role)}, {"content", valid_utf8(message.content)}}));
    }
    const common_json variables = common_json::object({{"messages", turns},
                                                       {"bos_token", valid_utf8(chat.bos)},
                                                       {"eos_token", valid_utf8(chat.eos)},
                                                       {"add_generation_prompt", true},
                                                       {"enable_thinking", chat.thinking}});
    try {
        const jinja::lexer_result tokens = jinja::lexer().tokenize(chat.source);
        jinja::program program = jinja::parse_from_tokens(tokens);
        jinja::context context(tokens.source);
        jinja::global_from_json(context, variables, false);
        jinja::runtime runtime(context);
        return {jinja::runtime::gather_string_parts(runtime.execute(program))->as_string().str(), true};
    } catch (const std::exception& error) {
        throw Error(std::string("the model's chat template refused this conversation: ") + error.what());
    }
}

#else

// llama.cpp's C API does not run the template. It recognises the family and writes that family's format.
Rendered own_template(const ChatTemplate& chat, const std::vector<Message>& messages) {
    std::vector<llama_chat_message> turns;
    for (const Message& message : messages) turns.push_back({message.role.c_str(), message.content.c_str()});
    const auto apply = [&](std::string& text) {
        return llama_chat_apply_template(chat.source.c_str(), turns.data(), turns.size(), true, text.data(),
                                         static_cast<int>(text.size()));
    };
    std::string text;
    const int size = apply(text);
    if (size < 0) return {chatml(messages)};
    text.resize(static_cast<size_t>(size));
    apply(text);
    return {text};
}

#endif

}  // namespace

Rendered render_chat(const ChatTemplate& chat, const std::vector<Message>& messages) {
    return chat.source.empty() ? Rendered{chatml(messages)} : own_template(chat, messages);
}

}  // namespace edgeproof
