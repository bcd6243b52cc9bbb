package com.kazeia.llm;

/** The methods that libedgeproof-jni.so provides. An app may declare them itself, static or not. */
public final class EngineJni {
    static {
        System.loadLibrary("edgeproof-jni");
    }

    private EngineJni() {}

    /** Loads a GGUF, or a .conf file that names one. Returns 0 on failure, and logs the reason. */
    public static native long load(String path, int nCtx);

    /** {@code system} may be empty or null. */
    public static native String generate(long handle, String system, String user, int maxTokens);

    public static native String generateRaw(long handle, String prompt, int maxTokens);

    public static native void reset(long handle);

    /** Does nothing for 0 or for a handle that is already freed. */
    public static native void free(long handle);
}
