// npm's @huggingface/tokenizers as a candidate: node huggingface_tokenizers.mjs tokenizer.json {add_special}
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { Tokenizer } from "@huggingface/tokenizers";

const tokenizer = new Tokenizer(JSON.parse(readFileSync(process.argv[2], "utf8")), {});
const options = { add_special_tokens: process.argv[3] !== "false" };

for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(tokenizer.encode(Buffer.from(line, "base64").toString("utf8"), options).ids.join(","));
  } catch (error) {
    console.log("!" + String(error).replace(/\s+/g, " "));
  }
}
