// Three more of npm's tokenizers as candidates: node npm_ports.mjs js-tiktoken | llama3 | xenova tokenizer.json
// They are not in package.json: npm install js-tiktoken llama3-tokenizer-js @xenova/transformers
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const ports = {
  async "js-tiktoken"() {
    const encoding = (await import("js-tiktoken")).getEncoding("gpt2");
    return (text) => encoding.encode(text, "all");
  },
  async llama3() {
    const tokenizer = (await import("llama3-tokenizer-js")).default;
    return (text) => tokenizer.encode(text, { bos: true, eos: false });
  },
  async xenova(path) {
    // The package's main module would also load an image library.
    const { BertTokenizer } = await import("./node_modules/@xenova/transformers/src/tokenizers.js");
    const tokenizer = new BertTokenizer(JSON.parse(readFileSync(path, "utf8")), {});
    return (text) => tokenizer.encode(text);
  },
};
const encode = await ports[process.argv[2]](process.argv[3]);

for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(encode(Buffer.from(line, "base64").toString("utf8")).join(","));
  } catch (error) {
    console.log("!" + String(error).replace(/\s+/g, " "));
  }
}
