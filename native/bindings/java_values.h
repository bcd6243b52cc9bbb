// Strings, arrays and exceptions, between Java and C++.
#pragma once

#include <jni.h>

#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace edgeproof {

struct JavaError : Error {
    JavaError(const char* java_class, const std::string& message) : Error(message), name(java_class) {}
    const char* name;
};

// These convert through UTF-16.
// JNI's "UTF" functions use modified UTF-8, which corrupts NUL and
// emoji.
std::string from_java(JNIEnv* env, jstring text);
std::vector<std::string> from_java(JNIEnv* env, jobjectArray texts);  // Null gives an empty list.
jstring to_java(JNIEnv* env, std::string_view bytes);

void throw_in_java(JNIEnv* env, const char* name, const char* message);

}  // namespace edgeproof
