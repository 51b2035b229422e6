// Runs cells one after another, for _sealbox/node/process.py. Its arguments are the three pipes.
"use strict";

const { Buffer } = require("node:buffer");
const { Socket } = require("node:net");
const process = require("node:process");
const { createInterface } = require("node:readline");
const { setImmediate: nextTurn } = require("node:timers/promises");
const { inspect, types } = require("node:util");
const vm = require("node:vm");
const errors = require("./errors.cjs");
const interrupts = require("./interrupts.cjs");
const modules = require("./modules.cjs");
const { rewrite } = require("./rewrite.cjs");
const surroundings = require("./surroundings.cjs");
const { stripTypes } = require("./syntax.cjs");
const variables = require("./variables.cjs");

const { parse, stringify } = JSON;
const { Promise } = globalThis; // A cell may declare this name.
const INTERRUPTED = ["Interrupted", "the cell was interrupted", "Interrupted: the cell was interrupted\n"];
const UNSETTLED = "the cell awaits a promise that nothing is left to settle";

const [requestFd, replyFd, interruptFd] = process.argv.slice(2).map(Number);
const requests = new Socket({ fd: requestFd, writable: false });
const interrupter = interrupts.watch(interruptFd, interrupt);
const compiled = new Map(); // By each cell's name. A script that is collected can no longer import.

let running = null;
// Once a timer's callback may have been stopped half-way, Node.js no longer knows whether timers are waiting.
let mayHaveStopped = false;

async function run(request) {
  const cell = (running = { ...request, takeBack() {} });
  keepAlive(false);
  let outcome;
  try {
    outcome = interrupter.isInterrupted(cell.number) ? { error: INTERRUPTED } : await evaluate(cell);
  } catch (thrown) {
    outcome = { error: describe(thrown) };
  }
  await nextTurn(); // Only then is a rejection known to be unhandled.
  if (running === cell) finish(outcome);
}

/** Unless a tool's answer is due, the event loop is to run dry if the cell can never end. */
function keepAlive(isWaiting) {
  if (isWaiting || mayHaveStopped) requests.ref();
  else requests.unref();
}

function sendToolCall(...fields) {
  surroundings.writeAll(replyFd, Buffer.from(`${fields.join(" ")}\n`));
}

async function evaluate(cell) {
  surroundings.enter(cell);
  if (cell.tools) cell.offered = require("./tools.cjs").offer(cell.tools, sendToolCall, keepAlive);
  const { name, code } = cell;
  const parts = rewrite(cell.typescript ? stripTypes(code, name) : code, name);
  const options = { filename: name, lineOffset: -1, importModuleDynamically: (specifier, _, attributes) => modules.load(specifier, attributes) };
  const scripts = [parts.functions, parts.body].map((text) => new vm.Script(text, options));
  compiled.set(name, { scripts, column: parts.column });

  // A cell that has been given up must not go on when what it awaits arrives.
  const never = () => new Promise(() => {});
  const gate = (awaited) =>
    running === cell && typeof awaited?.then !== "function"
      ? awaited
      : Promise.resolve(awaited).then(
          (value) => (running === cell ? value : never()),
          (reason) => (running === cell ? Promise.reject(reason) : never()),
        );
  for (const statement of parts.imports) await modules.runImport(statement, gate);
  await gate(Promise.resolve()); // This leaves the frames that read the request out of the cell's stacks.
  cell.takeBack = variables.declare(parts.declared, parts.assigned);
  const [, body] = scripts.map((script) => script.runInThisContext());
  let [value, isStored] = (await body(gate)) ?? [];
  if (types.isPromise(value) && !isStored) value = await gate(value);
  await gate(surroundings.stdinDelivered());
  return value === undefined ? {} : { value: show(value) };
}

/** Text is shown whole, and as one literal. */
function show(value) {
  return inspect(value, typeof value === "string" ? { maxStringLength: null, breakLength: Infinity } : {});
}

function describe(thrown) {
  const lost = running?.lost ?? {};
  errors.explainMissing(thrown, (name) => Object.hasOwn(lost, name) && `, as it was lost: ${lost[name]}`);
  const [name, message, stack] = errors.describe(thrown);
  const asWritten = (place, cell, line, column) => (compiled.has(cell) ? `${cell}:${line}:${compiled.get(cell).column(+line, +column)}` : place);
  return [name, message, stack.replace(/(<cell-\d+>):(\d+):(\d+)/g, asWritten)];
}

function finish(outcome) {
  const cell = running;
  interrupter.end(cell.number);
  running = null;
  cell.takeBack();
  cell.offered?.withdraw();
  if (cell.uncaught && outcome.error) warn(cell.uncaught);
  const exit = Number(process.exitCode ?? 0) || undefined;
  process.exitCode = undefined;
  const reply = { error: cell.uncaught, exit, ...outcome, ...surroundings.leave(cell), names: variables.names() };
  surroundings.writeAll(replyFd, Buffer.from(`${stringify(reply)}\n`));
  requests.ref();
}

function interrupt() {
  mayHaveStopped = true;
  if (running && interrupter.isInterrupted(running.number)) finish({ error: INTERRUPTED });
}

/** What would end a script is the error of the cell that is running, and ends nothing. */
function onUncaught(thrown) {
  if (process.listenerCount("uncaughtException") > 1) return; // The code handles it.
  if (running && !running.uncaught) running.uncaught = describe(thrown);
  else warn(describe(thrown));
}

function warn([, , stack]) {
  surroundings.writeAll(2, Buffer.from(stack));
}

async function onDrained() {
  if (!running) process.kill(process.pid, "SIGKILL"); // The interpreter has gone.
  await nextTurn(); // To be stopped within beforeExit would end the process.
  if (running && interrupter.isInterrupted(running.number)) interrupt();
  else if (running) finish(running.uncaught ? {} : { error: ["Error", UNSETTLED, `Error: ${UNSETTLED}\n`] });
}

/** Leaves the cell, and keeps the variables. */
function exit(code) {
  mayHaveStopped = true;
  if (running) finish({ exit: Number(code ?? process.exitCode ?? 0) || 0 });
  interrupts.stopHere();
}

process.execArgv = []; // A child of fork() would be given them.
process.exit = exit;
process.on("uncaughtException", onUncaught);
process.on("beforeExit", onDrained);
surroundings.takeStreams();
modules.offer();
createInterface(requests).on("line", (line) => (line.startsWith("{") ? run(parse(line)) : running?.offered?.hear(line)));
