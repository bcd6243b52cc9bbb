// The engine for Java and Kotlin. The methods may be declared static or not.
#include <jni.h>

#include <cstdio>
#include <map>
#include <mutex>

#include "core/error.h"
#include "core/utf8.h"
#include "engine/engine.h"

#ifdef __ANDROID__
#include <android/log.h>
#endif

namespace {

using namespace edgeproof;

struct JavaError : Error {
    JavaError(const char* java_class, const std::string& message) : Error(message), name(java_class) {}
    const char* name;
};

struct Loaded {
    std::unique_ptr<Engine> engine;
    std::mutex in_use;
};

// A handle is a serial number, never a pointer, so a stale one is an exception and not a crash.
struct Registry {
    std::mutex mutex;
    std::map<jlong, std::shared_ptr<Loaded>> loaded;
    jlong last_handle = 0;
};

// Never destroyed: at exit, llama.cpp's own statics may be gone first.
Registry& registry() {
    static auto* const instance = new Registry;
    return *instance;
}

void report(const std::string& message) {
#ifdef __ANDROID__
    __android_log_write(ANDROID_LOG_WARN, "edgeproof", message.c_str());
#else
    std::fprintf(stderr, "edgeproof: %s\n", message.c_str());
#endif
}

// Through UTF-16 both ways: JNI's "UTF" functions use modified UTF-8, which corrupts NUL and emoji.
std::string from_java(JNIEnv* env, jstring text) {
    if (!text) throw JavaError("java/lang/NullPointerException", "a string argument is null");
    std::vector<jchar> units(static_cast<size_t>(env->GetStringLength(text)) + 1);
    env->GetStringRegion(text, 0, static_cast<jsize>(units.size() - 1), units.data());
    if (env->ExceptionCheck()) throw Error("cannot read a string argument");
    std::string bytes;
    for (size_t i = 0; i + 1 < units.size(); ++i) {
        char32_t code_point = units[i];
        if ((code_point & 0xFC00) == 0xD800 && (units[i + 1] & 0xFC00) == 0xDC00) {
            code_point = 0x10000 + ((code_point & 0x3FF) << 10 | (units[++i] & 0x3FFu));
        }
        append_utf8(bytes, code_point);
    }
    return bytes;
}

jstring to_java(JNIEnv* env, std::string_view bytes) {
    std::vector<jchar> units;
    units.reserve(bytes.size() + 1);
    while (!bytes.empty()) {
        const char32_t code_point = take_code_point(bytes);
        if (code_point >= 0x10000) units.push_back(static_cast<jchar>(0xD800 | (code_point - 0x10000) >> 10));
        units.push_back(
            static_cast<jchar>(code_point >= 0x10000 ? 0xDC00 | (code_point & 0x3FF) : code_point));
    }
    return env->NewString(units.data(), static_cast<jsize>(units.size()));
}

void throw_in_java(JNIEnv* env, const char* name, const char* message) {
    jclass type = env->ExceptionCheck() ? nullptr : env->FindClass(name);
    jmethodID constructor = type ? env->GetMethodID(type, "<init>", "(Ljava/lang/String;)V") : nullptr;
    jstring text = constructor ? to_java(env, message) : nullptr;
    jobject exception = text ? env->NewObject(type, constructor, text) : nullptr;
    if (!env->ExceptionCheck() && exception) env->Throw(static_cast<jthrowable>(exception));
}

std::shared_ptr<Loaded> find(jlong handle) {
    const std::lock_guard lock(registry().mutex);
    const auto found = registry().loaded.find(handle);
    if (found != registry().loaded.end()) return found->second;
    throw JavaError("java/lang/IllegalStateException", "the engine handle is 0, or has been freed");
}

// Calls on one handle take turns. If it is freed meanwhile, the last of them destroys the engine.
template <typename Work>
jstring with_engine(JNIEnv* env, jlong handle, Work work) {
    try {
        const std::shared_ptr<Loaded> loaded = find(handle);
        const std::lock_guard lock(loaded->in_use);
        return work(*loaded->engine);
    } catch (const JavaError& error) {
        throw_in_java(env, error.name, error.what());
    } catch (const std::exception& error) {
        throw_in_java(env, "java/lang/RuntimeException", error.what());
    }
    return nullptr;
}

}  // namespace

#define JOINED(prefix, name) prefix##name
#define EXPANDED(prefix, name) JOINED(prefix, name)
#define METHOD(type, name) extern "C" JNIEXPORT type JNICALL EXPANDED(EDGEPROOF_JNI_PREFIX, name)

METHOD(jlong, load)(JNIEnv* env, jobject, jstring path, jint n_ctx) {
    try {
        auto loaded = std::make_shared<Loaded>();
        loaded->engine = Engine::load(from_java(env, path), n_ctx);
        if (const std::string& why = loaded->engine->session().fallback(); !why.empty()) report(why);
        const std::lock_guard lock(registry().mutex);
        registry().loaded[++registry().last_handle] = std::move(loaded);
        return registry().last_handle;
    } catch (const std::exception& error) {
        report(error.what());
        return 0;
    }
}

METHOD(jstring, generate)(JNIEnv* env, jobject, jlong handle, jstring system, jstring user, jint max_tokens) {
    return with_engine(env, handle, [&](Engine& engine) {
        return to_java(
            env, engine.generate(system ? from_java(env, system) : "", from_java(env, user), max_tokens));
    });
}

METHOD(jstring, generateRaw)(JNIEnv* env, jobject, jlong handle, jstring prompt, jint max_tokens) {
    return with_engine(env, handle, [&](Engine& engine) {
        return to_java(env, engine.generate_raw(from_java(env, prompt), max_tokens));
    });
}

METHOD(void, reset)(JNIEnv* env, jobject, jlong handle) {
    with_engine(env, handle, [](Engine& engine) -> jstring {
        engine.reset();
        return nullptr;
    });
}

METHOD(void, free)(JNIEnv*, jobject, jlong handle) {
    std::unique_lock lock(registry().mutex);
    const auto removed = registry().loaded.extract(handle);
    lock.unlock();  // Unloading takes a while, and other handles need not wait for it.
}
