import com.kazeia.llm.EngineJni;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.concurrent.CompletableFuture;

/** Prints base64 outputs for the Python test to compare with its own engine's. */
public class JniTest {
    static void expect(boolean holds, String what) {
        if (!holds) throw new AssertionError(what);
    }

    static void expectThrown(Class<?> type, Runnable call) {
        try {
            call.run();
        } catch (RuntimeException error) {
            expect(error.getClass() == type, error.toString());
            return;
        }
        throw new AssertionError("nothing was thrown");
    }

    static void print(String text) {
        System.out.println(Base64.getEncoder().encodeToString(text.getBytes(StandardCharsets.UTF_8)));
    }

    public static void main(String[] arguments) {
        expect(EngineJni.load("no such \uD83D\uDE00.gguf", 64) == 0 && EngineJni.load(null, 64) == 0, "load gives 0");
        long handle = EngineJni.load(arguments[0], 256), other = EngineJni.load(arguments[0], 256);
        print(EngineJni.generateRaw(handle, "\uD83D\uDE00".repeat(8), 9));
        expect(EngineJni.generateRaw(EngineJni.load(arguments[1], 64), "a\0", 3).equals("\0\0\0"), "NUL both ways");
        print(EngineJni.generate(handle, null, "Say \uD83D\uDE00\0 \uD800", 6));

        expectThrown(RuntimeException.class, () -> EngineJni.generateRaw(handle, "", 4));
        expectThrown(NullPointerException.class, () -> EngineJni.generateRaw(handle, null, 4));
        expectThrown(IllegalStateException.class, () -> EngineJni.generate(0, "", "hi", 4));
        expectThrown(IllegalStateException.class, () -> EngineJni.reset(0));

        String alone = EngineJni.generateRaw(handle, "One, two,", 4);
        for (long second : new long[] {handle, other}) {
            var elsewhere = CompletableFuture.supplyAsync(() -> EngineJni.generateRaw(second, "One, two,", 4));
            expect(EngineJni.generateRaw(handle, "One, two,", 4).equals(alone) && elsewhere.join().equals(alone), "two threads");
        }
        var racing = CompletableFuture.supplyAsync(() -> EngineJni.generateRaw(other, "One, two,", 4));
        EngineJni.free(other);
        expect(racing.handle((text, error) -> error == null ? text.equals(alone) : error.getCause() instanceof IllegalStateException).join(), "free in use");

        EngineJni.reset(handle);
        EngineJni.free(handle);
        EngineJni.free(handle);
        EngineJni.free(0);
        expectThrown(IllegalStateException.class, () -> EngineJni.generateRaw(handle, "hi", 4));
    }
}
