// require and import for cells, which resolve from the working folder of the moment.
"use strict";

const Module = require("node:module");
const path = require("node:path");
const process = require("node:process");
const { pathToFileURL } = require("node:url");
const { META } = require("./rewrite.cjs");
const variables = require("./variables.cjs");

const places = new Map();

/** Returns what a script in the working folder would be given. */
function here() {
  const file = path.join(process.cwd(), "<cell>");
  if (!places.has(file)) {
    const importer = new Module(file);
    importer._compile("exports.load = (specifier, options) => import(specifier, options)", file);
    const meta = { url: pathToFileURL(file).href, filename: file, dirname: path.dirname(file), main: true };
    places.set(file, { require: Module.createRequire(file), load: importer.exports.load, meta });
  }
  return places.get(file);
}

/** Gives the cells the names that a script has. */
function offer() {
  const main = new Module(".");
  process.mainModule = main; // So that require.main === module.
  const getters = {
    require: () => here().require,
    module: () => main,
    exports: () => main.exports,
    __filename: () => here().meta.filename,
    __dirname: () => here().meta.dirname,
    [META]: () => here().meta,
  };
  for (const [name, get] of Object.entries(getters)) {
    const set = (value) => variables.define(name, value, false);
    Object.defineProperty(globalThis, name, { get, set, configurable: true });
  }
}

function load(specifier, attributes = {}) {
  return here().load(specifier, { with: attributes, assert: attributes });
}

/** Does what an import statement says. gate is given each promise that it waits for. */
async function runImport({ specifier, attributes, bindings }, gate) {
  const namespace = await gate(load(specifier, attributes));
  for (const [local, exported] of bindings) {
    if (exported !== null && !(exported in namespace)) {
      throw new SyntaxError(`The requested module '${specifier}' does not provide an export named '${exported}'`);
    }
    variables.define(local, exported === null ? namespace : namespace[exported], true);
  }
}

module.exports = { load, offer, runImport };
