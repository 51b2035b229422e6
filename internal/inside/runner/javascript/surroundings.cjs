// What a cell finds around it: its streams, arguments, working folder and environment.
"use strict";

const { Buffer } = require("node:buffer");
const { createReadStream, writeSync } = require("node:fs");
const process = require("node:process");

const { Promise } = globalThis; // A cell may declare this name.
const pause = new Int32Array(new SharedArrayBuffer(4));

let lastEnv = { ...process.env };
let stdin;

function writeAll(fd, bytes) {
  for (let at = 0; at < bytes.byteLength; ) {
    try {
      at += writeSync(fd, bytes, at);
    } catch (error) {
      // A child that is Node.js makes the pipes that it inherits non-blocking.
      if (error.code !== "EAGAIN") throw error;
      Atomics.wait(pause, 0, 0, 1);
    }
  }
}

function takeStreams() {
  // A stream that an interrupt stops in the middle of a write would never write again. These keep no state.
  for (const stream of [process.stdout, process.stderr]) {
    stream._handle?.setBlocking(true); // Python writes to the same pipe.
    const { write } = stream;
    stream.write = (chunk, ...rest) => {
      if (typeof chunk !== "string" && !ArrayBuffer.isView(chunk)) return write.call(stream, chunk); // For its error.
      writeAll(stream.fd, typeof chunk === "string" ? Buffer.from(chunk, rest.find((each) => typeof each === "string")) : chunk);
      if (typeof rest.at(-1) === "function") queueMicrotask(rest.at(-1));
      return true;
    };
  }
  const get = () => (stdin ??= createReadStream(null, { fd: 0, fs: { read: require("node:fs").read, close: (fd, done) => done() } }));
  Object.defineProperty(process, "stdin", { get, configurable: true });
}

/** Resolves once listeners that the cell has left on stdin have had all of it, as the next cell has another. */
function stdinDelivered() {
  const isDelivering = stdin?.readableFlowing && !stdin.closed;
  return isDelivering && new Promise((resolve) => stdin.once("close", resolve).once("pause", resolve));
}

/** Returns the variables of an environment that differ from an earlier one's. One that is gone is null. */
function changes(from, to) {
  const differing = Object.keys({ ...from, ...to }).filter((name) => from[name] !== to[name]);
  return Object.fromEntries(differing.map((name) => [name, to[name] ?? null]));
}

function enter({ argv, cwd, env, name }) {
  stdin = undefined;
  process.argv = [process.execPath, name, ...argv];
  // What has been set in the background since the last cell stays.
  for (const [key, value] of Object.entries(changes(lastEnv, env))) {
    if (value === null) delete process.env[key];
    else process.env[key] = value;
  }
  lastEnv = env;
  process.chdir(cwd);
}

/** Returns the working folder, and what has changed in the environment. */
function leave({ cwd }) {
  const now = { ...process.env };
  const env = changes(lastEnv, now);
  lastEnv = now;
  try {
    return { cwd: process.cwd(), env };
  } catch {
    return { cwd, env }; // It has been removed.
  }
}

module.exports = { enter, leave, stdinDelivered, takeStreams, writeAll };
