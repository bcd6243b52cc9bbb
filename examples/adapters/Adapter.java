// javac -d build Adapter.java && edgeproof check --command 'java -cp build Adapter' ref.tsv
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.Base64;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

public class Adapter {
    /** Call your tokenizer here. This stand-in gives one id for each UTF-8 byte. */
    static int[] encode(String text) {
        byte[] bytes = text.getBytes(UTF_8);
        return IntStream.range(0, bytes.length).map(i -> bytes[i] & 0xFF).toArray();
    }

    /** Call your pair encoder here. It returns the ids, the attention mask and the token type ids. */
    static int[][] encodePair(String query, String document, int maxLen) {
        int[] ids = encode(query + document);
        int[] mask = IntStream.range(0, maxLen).map(i -> i < ids.length ? 1 : 0).toArray();
        int first = encode(query).length;
        int[] types = IntStream.range(0, maxLen).map(i -> i >= first ? mask[i] : 0).toArray();
        return new int[][] {Arrays.copyOf(ids, maxLen), mask, types};
    }

    static String text(String column) {
        return new String(Base64.getDecoder().decode(column), UTF_8);
    }

    static String joined(int[] ids) {
        return Arrays.stream(ids).mapToObj(Integer::toString).collect(Collectors.joining(","));
    }

    public static void main(String[] arguments) throws IOException {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; System.out.flush()) {
            String[] columns = line.split("\t", -1); // -1 keeps empty columns.
            try {
                if (columns.length == 3) {
                    int[][] pair = encodePair(text(columns[0]), text(columns[1]), Integer.parseInt(columns[2]));
                    System.out.println(Arrays.stream(pair).map(Adapter::joined).collect(Collectors.joining("\t")));
                } else {
                    System.out.println(joined(encode(text(columns[0]))));
                }
            } catch (RuntimeException | StackOverflowError error) {
                System.out.println("!" + error.toString().replaceAll("\\s+", " "));
            }
        }
    }
}
