// edgeproof check --command 'node adapter.mjs' ref.tsv
import { createInterface } from "node:readline";

// Call your tokenizer here. This stand-in gives one id for each UTF-8 byte.
const encode = (text) => [...Buffer.from(text, "utf8")];

// Call your pair encoder here. It returns the ids, the attention mask and the token type ids.
function encodePair(query, document, maxLen) {
  const ids = [...encode(query), ...encode(document)].slice(0, maxLen);
  const padding = Array(maxLen - ids.length).fill(0);
  const first = encode(query).length;
  const types = ids.map((_, i) => (i < first ? 0 : 1));
  return [ids, ids.map(() => 1), types].map((list) => list.concat(padding));
}

// Not TextDecoder: it would drop a leading byte-order mark from the text under test.
const text = (column) => Buffer.from(column, "base64").toString("utf8");

for await (const line of createInterface({ input: process.stdin })) {
  const [first, second, maxLen] = line.split("\t");
  try {
    const lists = maxLen ? encodePair(text(first), text(second), Number(maxLen)) : [encode(text(first))];
    console.log(lists.map((ids) => ids.join(",")).join("\t"));
  } catch (error) {
    console.log("!" + String(error).replace(/\s+/g, " "));
  }
}
