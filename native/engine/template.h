// Rendering a conversation with a model's chat template.
#pragma once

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
};

struct Rendered {
    std::string text;
    bool has_bos = false;  // Jinja writes the opening token itself, where the model wants one.
};

// Ends with the assistant's header. Without a template, or without the means to run it, it is ChatML.
Rendered render_chat(const ChatTemplate& chat, const std::vector<Message>& messages);

}  // namespace edgeproof
