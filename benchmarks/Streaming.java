import com.kazeia.llm.Engine;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;

/**
 * The Java side of java_streaming.py. It reads one request a line, and answers each with a time in seconds.
 * A request is "decode TOKENS" or "cancel PROMPT_REPEATS DELAY_MS".
 */
public class Streaming {
    static final String COUNTING = "1, 2, 3, 4, 5, 6, 7, 8, ";

    /** The time for the listener to receive this many tokens. The first three are a warm-up and are not timed. */
    static double decode(Engine engine, int tokens) {
        long[] times = new long[tokens + 3];
        int[] count = {0};
        engine.generateRaw(COUNTING, new Engine.Settings().maxTokens(times.length), piece -> {
            times[count[0]++] = System.nanoTime();
            return true;
        });
        if (count[0] < times.length) throw new AssertionError("the reply ended early");
        return (times[times.length - 1] - times[2]) / 1e9;
    }

    /** Starts a generation, cancels it after the delay, and gives the time from the cancel to its end. */
    static double cancel(Engine engine, int promptRepeats, int delayMs) throws InterruptedException {
        CompletableFuture<Long> ended = CompletableFuture.supplyAsync(() -> {
            Engine.Generation reply = engine.generateRaw(COUNTING.repeat(promptRepeats), new Engine.Settings(), null);
            if (reply.stop != Engine.Stop.CANCELLED) throw new AssertionError("the reply ended before the cancel");
            return System.nanoTime();
        });
        Thread.sleep(delayMs);
        long asked = System.nanoTime();
        engine.cancel();
        return (ended.join() - asked) / 1e9;
    }

    public static void main(String[] arguments) throws InterruptedException {
        try (Engine engine = new Engine(arguments[0], 4096, "mode=cpu"); Scanner input = new Scanner(System.in)) {
            while (input.hasNext()) {
                boolean isDecode = input.next().equals("decode");
                System.out.println(isDecode ? decode(engine, input.nextInt()) : cancel(engine, input.nextInt(), input.nextInt()));
            }
        }
    }
}
