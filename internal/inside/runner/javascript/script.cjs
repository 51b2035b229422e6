// Loaded by --require before a script, which Node.js then runs in its usual way.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const process = require("node:process");
const vm = require("node:vm");
const { isMainThread } = require("node:worker_threads");

const SETTINGS = `${__dirname}/shared.json`;
const TOOLS = `${__dirname}/tools.json`;
const ANSWERS_FD = 6;
const STICKY = 0o1000;
const NOT_KEPT = "JavaScript variables cannot be saved: they last from call to call only in state memory";

// They are there in the states files and variables.
const shared = fs.existsSync(SETTINGS) ? JSON.parse(fs.readFileSync(SETTINGS, "utf8")) : null;

function main(file) {
  const source = fs.readFileSync(file, "utf8");
  const typescript = /\.[cm]?ts$/.test(file);
  // A child of fork() would be given the runner's flags.
  process.execArgv = [];
  // Node.js would queue what a full pipe cannot take, without bound, and drop it at an exit.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking(true);
  reportEnding();
  if (typescript && !process.features.typescript) {
    Module.runMain = require("./syntax.cjs").refuseTypeScript;
    return;
  }
  if (fs.existsSync(TOOLS)) offerTools();
  if (shared?.namesLost) nameVariables(source, typescript);
  const detectsModules = "require_module" in process.features;
  const mayNeedHelp = !detectsModules || /\b(require\s*[(.]|__dirname|__filename)/.test(source);
  if (mayNeedHelp && isModule(file, source, typescript)) {
    offerRequire(file);
    if (!detectsModules && file.endsWith(".js")) runAsModule(file, source);
  }
}

function reportEnding() {
  const report = require("./report.cjs");
  let drained = false;
  process.on("uncaughtExceptionMonitor", (thrown) => {
    if (process.listenerCount("uncaughtException") > 0 || process.hasUncaughtExceptionCaptureCallback()) return;
    const errors = require("./errors.cjs");
    if (shared?.namesLost) errors.explainMissing(thrown, () => ` (${NOT_KEPT})`);
    errors.locateSyntaxError(thrown);
    report.exception(errors.describe(thrown));
  });
  process.on("beforeExit", () => (drained = true));
  process.on("exit", (code) => drained && code === 0 && report.end());
}

/** The script goes on for as long as an answer is due. */
function offerTools() {
  const answers = new (require("node:net").Socket)({ fd: ANSWERS_FD, writable: false }).unref();
  const onWaiting = (isWaiting) => (isWaiting ? answers.ref() : answers.unref());
  const tools = require("./tools.cjs").offer(JSON.parse(fs.readFileSync(TOOLS, "utf8")), require("./report.cjs").toolCall, onWaiting);
  require("node:readline").createInterface(answers).on("line", tools.hear);
}

/** In state variables, names what a Python cell would have saved. */
function nameVariables(source, typescript) {
  const syntax = require("./syntax.cjs");
  const lose = (name) => require("./report.cjs").lose(name, NOT_KEPT);
  let declared = [];
  try {
    declared = [...syntax.declaredNames(syntax.parse(typescript ? syntax.stripTypes(source) : source, true)).keys()];
  } catch {
    // Node.js is about to report the fault.
  }
  declared.forEach(lose);
  const known = new Set([...declared, ...Object.keys(globalThis)]);
  process.on("exit", () => Object.keys(globalThis).forEach((name) => known.has(name) || lose(name)));
}

function isModule(file, source, typescript) {
  if (/\.[cm].s$/.test(file)) return /\.m.s$/.test(file);
  try {
    const code = typescript ? require("./syntax.cjs").stripTypes(source) : source;
    vm.compileFunction(code, ["exports", "require", "module", "__filename", "__dirname"]);
    return false;
  } catch {
    return true;
  }
}

/** Lets one script have both require and import, or await at its top level. */
function offerRequire(file) {
  const offered = { require: Module.createRequire(file), __filename: file, __dirname: path.dirname(file) };
  for (const [name, value] of Object.entries(offered)) {
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
}

/** Before 20.19 and 22.12, Node.js tells a module by its file's name. */
function runAsModule(file, source) {
  const copy = file.replace(/js$/, "mjs");
  try {
    // script_file.py explains this mark.
    fs.writeFileSync(copy, source, { flag: "wx", mode: 0o644 | STICKY });
    const { ino } = fs.statSync(copy);
    fs.utimesSync(copy, ino, ino);
  } catch {
    return; // The name is taken, and Node.js will ask for it.
  }
  Module.runMain = Module.runMain.bind(Module, copy);
  process.argv[1] = copy;
}

if (shared) require("./older.cjs").enforce(shared);
// A worker thread loads this file too.
if (isMainThread) main(process.argv[1]);
