// Writes a script's report, whose format is in internal/guest/call.go.
"use strict";

const { Buffer } = require("node:buffer");
const { fstatSync, writeSync } = require("node:fs");

const REPORT_FD = 4;
const pipe = fstatSync(REPORT_FD).ino;

function field(bytes) {
  const length = Buffer.alloc(4);
  length.writeUInt32LE(bytes.length);
  return Buffer.concat([length, bytes]);
}

function write(kind, texts) {
  const fields = Buffer.concat(texts.map((text) => field(Buffer.from(text))));
  const record = Buffer.concat([Buffer.from(`\x1e${kind}`), field(fields)]);
  try {
    // The code may have closed the pipe, and opened a file of its own in its place.
    for (let at = 0; at < record.length && fstatSync(REPORT_FD).ino === pipe; ) {
      at += writeSync(REPORT_FD, record, at);
    }
  } catch {
    // It is closed.
  }
}

module.exports = {
  end: () => write("E", []),
  exception: (parts) => write("X", parts),
  toolCall: (...fields) => write("O", fields),
  lose: (name, reason) => write("L", [name, reason]),
};
