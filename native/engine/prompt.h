// From text to a prompt's tokens.
#pragma once

#include "core/context.h"
#include "engine/template.h"

namespace edgeproof {

class Prompter {
 public:
    Prompter(const Context& context, bool thinking);

    // Control tokens in the text are parsed.
    Tokens raw(const std::string& text) const;
    // Control tokens in a message stay text, so that nobody can type their way into another role.
    Tokens chat(std::vector<Message> messages) const;
    // One turn of the user's. An empty system message is left out.
    Tokens question(const std::string& system, const std::string& user) const;

 private:
    Tokens tokenize_guarded(const std::string& text, const std::string& guard) const;

    const Context& context_;
    ChatTemplate template_;
    bool is_thinking_model_ = false;
    std::vector<std::pair<std::string, llama_token>> controls_;  // Longest first.
};

}  // namespace edgeproof
