// dotnet build -o build && edgeproof check --command 'dotnet build/Adapter.dll' ref.tsv
using System.Text;

// Call your tokenizer here. This stand-in gives one id for each UTF-8 byte.
static int[] Encode(string text) => Encoding.UTF8.GetBytes(text).Select(b => (int)b).ToArray();

// Call your pair encoder here. It returns the ids, the attention mask and the token type ids.
static int[][] EncodePair(string query, string document, int maxLen)
{
    int[] ids = Encode(query + document).Take(maxLen).ToArray();
    int[] padding = new int[maxLen - ids.Length];
    int first = Encode(query).Length;
    var types = ids.Select((_, i) => i < first ? 0 : 1);
    return [[.. ids, .. padding], [.. ids.Select(_ => 1), .. padding], [.. types, .. padding]];
}

static string Text(string column) => Encoding.UTF8.GetString(Convert.FromBase64String(column));

// Console.Out flushes each line by itself.
while (Console.ReadLine() is string line)
{
    string[] columns = line.Split('\t');
    try
    {
        int[][] lists = columns.Length == 3
            ? EncodePair(Text(columns[0]), Text(columns[1]), int.Parse(columns[2]))
            : [Encode(Text(columns[0]))];
        Console.WriteLine(string.Join('\t', lists.Select(ids => string.Join(',', ids))));
    }
    catch (Exception error)
    {
        Console.WriteLine("!" + error.Message.ReplaceLineEndings(" "));
    }
}
