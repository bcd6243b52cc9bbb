// The engine for ctypes. Each function returns a JSON object that lasts until this thread's next call.
#include "core/error.h"
#include "core/json.h"
#include "engine/engine.h"

namespace {

using namespace edgeproof;

template <typename Work>
const char* reply(Work work) {
    thread_local std::string text;
    try {
        text = work().str();
    } catch (const std::exception& error) {
        text = Json().add("error", error.what()).str();
    }
    return text.c_str();
}

Json describe(const Generation& generation) {
    constexpr const char* kStops[] = {"running", "end_of_generation", "max_tokens", "context_full",
                                      "cancelled"};
    return Json()
        .add("tokens", generation.tokens)
        .add("stop", kStops[static_cast<int>(generation.stop)])
        .add("prompt_tokens", generation.prompt_tokens)
        .add("reused_tokens", generation.reused_tokens)
        .add("first_token_s", generation.first_token_seconds)
        .add("handoff_bytes", generation.handoff.bytes)
        .add("handoff_s", generation.handoff.seconds)
        .add("seconds", generation.seconds);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// `file` is a .conf file or null. The assignments, each key=value, override it.
const char* edgeproof_load(Engine** engine, const char* file, const char* const* assignments, int count) {
    return reply([&] {
        Options options;
        if (file) options.read_file(file);
        for (int i = 0; i < count; ++i) options.set(assignments[i]);
        *engine = new Engine(options);
        Session& session = (*engine)->session();
        return Json().add("mode", mode_name(session.mode())).add("fallback", session.fallback());
    });
}

const char* edgeproof_raw_prompt(Engine* engine, const char* text, size_t size) {
    return reply([&] { return Json().add("tokens", engine->prompter().raw({text, size})); });
}

const char* edgeproof_chat_prompt(Engine* engine, const char* const* roles, const char* const* contents,
                                  const size_t* sizes, int count) {
    return reply([&] {
        std::vector<Message> messages;
        for (int i = 0; i < count; ++i) messages.push_back({roles[i], {contents[i], sizes[i]}});
        return Json().add("tokens", engine->prompter().chat(messages));
    });
}

const char* edgeproof_start(Engine* engine, const llama_token* prompt, int count, int max_tokens) {
    return reply([&] {
        engine->start({prompt, prompt + count}, max_tokens);
        return Json();
    });
}

// Gives `text`, or the finished generation's record.
const char* edgeproof_next(Engine* engine) {
    return reply([&] {
        std::string piece;
        return engine->next(piece) ? Json().add("text", piece) : describe(engine->last());
    });
}

const char* edgeproof_reset(Engine* engine) {
    return reply([&] {
        engine->reset();
        return Json();
    });
}

void edgeproof_cancel(Engine* engine) { engine->cancel(); }
void edgeproof_free(Engine* engine) { delete engine; }
}
#pragma GCC visibility pop
