// Loads a trace into Perfetto's trace processor, and prints one value for each query.
// Usage: node perfetto.js FOLDER TRACE QUERY...
const fs = require("fs");
const vm = require("vm");

const [folder, trace, ...queries] = process.argv.slice(2);
const METHODS = { append: 1, finalize: 2, query: 3 };

const varint = (value) => (value < 128 ? [value] : [(value % 128) | 128, ...varint(Math.floor(value / 128))]);
const number = (tag, value) => Buffer.from([...varint(tag * 8), ...varint(value)]);
const bytes = (tag, value) => Buffer.concat([Buffer.from([...varint(tag * 8 + 2), ...varint(value.length)]), value]);

// The bundle is a web worker's script.
const worker = {
  ...{ console: { ...console, log: console.error }, performance, crypto, URL, TextDecoder, Uint8Array, setTimeout },
  WorkerGlobalScope: class {},
  location: { href: "http://localhost/" },
  XMLHttpRequest: class {
    open(_, name) {
      this.response = fs.readFileSync(`${folder}/${name}`);
    }
    send() {}
  },
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(`${folder}/engine_bundle.js`, "utf8"), worker);

setTimeout(() => {
  let replies;
  let sequence = 0;
  const port = { postMessage: (reply) => replies.push(reply) };
  worker.onmessage({ data: port });
  const ask = (method, ...fields) => {
    replies = [];
    port.onmessage({ data: bytes(1, Buffer.concat([number(1, sequence++), number(2, method), ...fields])) });
    return Buffer.concat(replies).toString();
  };
  ask(METHODS.append, bytes(101, fs.readFileSync(trace)));
  ask(METHODS.finalize);
  for (const query of queries) {
    const sql = `select char(171) || ifnull((${query}), '') || char(187) as answer`;
    const reply = ask(METHODS.query, bytes(103, bytes(1, Buffer.from(sql))));
    console.log(reply.match(/«(.*)»/s)?.[1] ?? `failed: ${reply}`);
  }
});
