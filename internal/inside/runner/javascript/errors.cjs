// Uncaught errors, worded as Node.js words them and without the runner's frames.
"use strict";

const { inspect, types } = require("node:util");
const vm = require("node:vm");

const MAX_TEXT = 1 << 20;

/** Returns the name, the message and the stack of whatever was thrown. */
function describe(thrown) {
  let parts;
  try {
    const text = inspect(thrown);
    parts = isError(thrown)
      ? [String(thrown.name), String(thrown.message), withoutOurFrames(text)]
      : ["Uncaught", typeof thrown === "string" ? thrown : text, `Uncaught ${text}`];
  } catch {
    parts = ["Uncaught", "something that cannot be shown", "Uncaught"];
  }
  return [parts[0], parts[1], `${parts[2]}\n`].map((part) => part.slice(0, MAX_TEXT));
}

function isError(thrown) {
  return types.isNativeError(thrown) || thrown instanceof Error;
}

function withoutOurFrames(stack) {
  // The last frame's line ends in a brace if the error has properties.
  const isOurs = (frame) => frame.includes(`${__dirname}/`);
  return stack.replace(/\n +at .*?(?=( \{|,)?$)/gm, (frame) => (isOurs(frame) ? "" : frame));
}

/** Node.js keeps the line of a module's syntax error out of its stack, until the error leaves a vm script. */
function locateSyntaxError(thrown) {
  if (!types.isNativeError(thrown) || !/^SyntaxError.*\n +at \S*(compileSourceTextModule|moduleStrategy) /.test(thrown.stack)) return;
  try {
    vm.runInNewContext("throw thrown", { thrown });
  } catch {
    // It is the same error.
  }
}

/** Adds to "x is not defined" what why(x) gives, if it gives anything. */
function explainMissing(thrown, why) {
  const name = types.isNativeError(thrown) && /^(\S+) is not defined$/.exec(thrown.message)?.[1];
  const addition = name && why(name);
  if (addition) {
    const message = thrown.message + addition;
    Reflect.set(thrown, "stack", String(thrown.stack).replace(thrown.message, () => message));
    Reflect.set(thrown, "message", message);
  }
}

module.exports = { describe, explainMissing, locateSyntaxError };
