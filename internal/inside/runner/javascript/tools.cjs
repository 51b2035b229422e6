// The caller's tools, as global functions for one call. internal/guest/tools.go has the protocol.
"use strict";

const { Buffer } = require("node:buffer");
const { types } = require("node:util");

const { parse, stringify } = JSON;
const { Map, Promise } = globalThis; // A cell may declare these names.
const { defineProperty, deleteProperty, getOwnPropertyDescriptor } = Reflect;

class ToolError extends Error {
  constructor(tool, message) {
    super(message);
    this.tool = tool;
  }
}
ToolError.prototype.name = "ToolError";

const refusal = (name, why) => new ToolError(name, `the tool ${name}() cannot be called: ${why}`);

/** Offers the tools. send is given each call's number, name and JSON, and onWaiting whether any answer is due. */
function offer(told, send, onWaiting) {
  const waiters = new Map(); // By number.
  const unsent = [];
  let [count, inFlight, isOpen] = [0, 0, true];

  function sendSome() {
    for (; unsent.length > 0 && inFlight < told.in_flight; inFlight++) send(...unsent.shift());
    onWaiting(inFlight > 0);
  }

  async function call(tool, given) {
    if (!isOpen) throw refusal(tool.name, "the call that offered it has ended");
    const json = encode(tool.name, argumentsOf(tool, given));
    const size = Buffer.byteLength(json);
    if (size > told.bytes) throw refusal(tool.name, `its arguments have ${size} bytes, above the limit of ${told.bytes}`);
    const number = String(++count);
    const answer = new Promise((resolve) => waiters.set(number, resolve));
    unsent.push([number, tool.name, json]);
    sendSome();
    const [kind, content] = await answer;
    if (kind === "v") return parse(content);
    throw kind === "e" ? new ToolError(tool.name, parse(content)) : refusal(tool.name, parse(content));
  }

  const functions = told.offered.map((tool) => {
    const { [tool.name]: named } = { [tool.name]: (...given) => call(tool, given) };
    return Object.assign(named, { description: tool.description, parameters: tool.parameters });
  });
  const uncover = [ToolError, ...functions].map(cover);
  return {
    /** Takes a line from the pipe of answers. */
    hear(line) {
      const [head, key, number, kind] = /^(\S+) (\d+) (\w) /.exec(line) ?? [];
      if (key !== told.key || !isOpen) return;
      inFlight--;
      waiters.get(number)([kind, line.slice(head.length)]);
      waiters.delete(number);
      sendSome();
    },
    /** What still waits is never settled: a rejection that nobody handles would fail a later cell. */
    withdraw() {
      isOpen = false;
      uncover.forEach((undo) => undo());
    },
  };
}

/** Makes a function a global, but no variable. The function that this returns brings back what it covered. */
function cover(value) {
  const { name } = value;
  const old = getOwnPropertyDescriptor(globalThis, name);
  if (!defineProperty(globalThis, name, { value, writable: true, configurable: true, enumerable: false })) Reflect.set(globalThis, name, value);
  return () => globalThis[name] === value && (old ? defineProperty(globalThis, name, old) : deleteProperty(globalThis, name));
}

/** One plain object has the arguments by name. Anything else is in the order of the parameters. */
function argumentsOf(tool, given) {
  const [first] = given;
  if (given.length === 1 && typeof first === "object" && first !== null && [Object.prototype, null].includes(Object.getPrototypeOf(first))) return first;
  const names = Object.keys(tool.parameters?.properties ?? {});
  if (given.length > names.length) throw new TypeError(`the tool ${tool.name}() takes one object with its arguments, or at most ${names.length} in order`);
  return Object.fromEntries(given.map((value, at) => [names[at], value]));
}

/** Refuses what JSON.stringify would drop or change without a word. */
function encode(name, given) {
  const check = (key, value) => {
    const isOddNumber = typeof value === "number" && !Number.isFinite(value);
    const isOddObject = [types.isMap, types.isSet, types.isPromise, types.isRegExp, types.isNativeError, types.isAnyArrayBuffer, types.isArrayBufferView].some((is) => is(value));
    if (isOddNumber || isOddObject || ["function", "symbol", "bigint"].includes(typeof value)) {
      throw new TypeError(`${stringify(key)} is ${isOddNumber ? value : `of type ${value.constructor.name}`}`);
    }
    return value;
  };
  try {
    return stringify(given, check);
  } catch (error) {
    throw new TypeError(`the arguments of the tool ${name}() must be JSON: ${error.message}`, { cause: error });
  }
}

module.exports = { offer };
