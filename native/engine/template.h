// Rendering a conversation with a model's chat template.
#pragma once

#include <llama.h>

#include <ctime>
#include <optional>
#include <string>
#include <vector>

namespace edgeproof {

struct Message {
    std::string role;
    std::string content;
};

struct ChatTemplate {
    std::string source;  // Jinja; empty if the model has none.
    std::string bos, eos;
    bool thinking = false;
    std::time_t today = 0;  // For a template that prints the date. 0 is now.

    static ChatTemplate of(const llama_model* model, bool thinking);
};

struct Rendered {
    std::string text;
    bool has_bos = false;  // Whether the template itself writes the BOS token, if the model needs one.
};

// With `for_reply`, the text ends with the assistant's header. The format is ChatML if the model has no
// template, or if this build has no Jinja interpreter and does not recognise the template.
Rendered render_chat(const ChatTemplate& chat, const std::vector<Message>& messages, bool for_reply);

// llama.cpp's C API does not run the template. It recognises the family and writes that family's format.
std::optional<std::string> render_by_family(const ChatTemplate& chat, const std::vector<Message>& messages,
                                            bool for_reply);

// Runs the template on a JSON object of variables. It exists only in a build with LLAMA_SOURCE.
std::string run_jinja(const ChatTemplate& chat, const std::string& variables);

}  // namespace edgeproof
