// A model loaded in one mode. The benchmark and the engine both run on this, so what is timed is what ships.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "core/context.h"
#include "core/loopback.h"

namespace edgeproof {

class Stopwatch {
 public:
    double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
    using Clock = std::chrono::steady_clock;
    Clock::time_point start_ = Clock::now();
};

struct Handoff {
    size_t bytes = 0;
    double seconds = 0;
};

class Session {
 public:
    // Only `auto` ever falls back to the CPU.
    explicit Session(const Options& options, Observer observer = {});

    Mode mode() const { return mode_; }
    // Why `auto` fell back from split mode to the CPU. Empty if it did not.
    const std::string& fallback() const { return fallback_; }
    double load_seconds() const { return load_seconds_; }
    pid_t server_pid() const { return server_ ? server_->pid() : 0; }

    // The contexts that prefill and decode. They are the same one, except in split mode.
    Context& prefiller() { return *prefiller_; }
    Context& decoder() { return decoder_ ? *decoder_ : *prefiller_; }

    // In split mode, copies the sequence's state from the prefill context to the decode context.
    Handoff handoff();
    void clear();

    // For tests and negative controls: called on the copied state during each handoff.
    std::function<void(State&)> corrupt_in_handoff;

 private:
    void load(const Options& options, Mode mode, Observer observer);
    void load_auto(const Options& options, Observer observer);

    Mode mode_ = Mode::Cpu;
    std::string fallback_;
    double load_seconds_ = 0;
    std::unique_ptr<LoopbackServer> server_;  // Declared first: it must outlive the contexts.
    std::unique_ptr<Context> prefiller_;
    std::unique_ptr<Context> decoder_;
    State handoff_state_;
};

}  // namespace edgeproof
