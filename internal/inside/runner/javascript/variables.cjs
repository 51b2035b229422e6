// The cells' variables, which are properties of the global object.
"use strict";

const global = globalThis;
const { Map, Set } = global; // A cell may declare these names.
const { defineProperty, deleteProperty, getOwnPropertyDescriptor } = Reflect;

const builtIn = new Set(Object.keys(global));
const declared = new Set();
const constants = new Set();
const assigned = new Set(); // Names that some cell assigns to, in any scope.

/** Gives a variable its first value. One that was once a function cannot be redefined, and stays writable. */
function define(name, value, constant) {
  declared.add(name);
  constants[constant ? "add" : "delete"](name);
  // A getter is many times slower to read than a value, so only a constant that code may assign to has one.
  const property = constant && assigned.has(name) ? { get: () => value, set: refuseAssignment } : { value, writable: true };
  if (!defineProperty(global, name, { ...property, enumerable: true, configurable: true })) Reflect.set(global, name, value);
}

function refuseAssignment() {
  const error = new TypeError("Assignment to constant variable.");
  Error.captureStackTrace(error, refuseAssignment);
  throw error;
}

/** Prepares for a cell. The function that it returns takes back the declarations that the cell has not reached. */
function declare(kinds, assignedTo) {
  for (const name of assignedTo) {
    assigned.add(name);
    if (constants.has(name) && name in global) define(name, global[name], true);
  }
  const waiting = new Map();
  for (const [name, kind] of kinds) {
    if (kind === "var" || kind === "function") define(name, global[name], false);
    else if (kind !== "import") awaitFirstValue(name, kind === "const", waiting);
  }
  return () => waiting.forEach((old, name) => (old ? defineProperty(global, name, old) : deleteProperty(global, name)));
}

/** Until its declaration has run, a name has the value from an earlier cell, if there is one. */
function awaitFirstValue(name, constant, waiting) {
  const old = getOwnPropertyDescriptor(global, name);
  const get = () => {
    if (!old) throw new ReferenceError(`Cannot access '${name}' before initialization`);
    return old.get ? old.get.call(global) : old.value;
  };
  const set = (value) => {
    waiting.delete(name);
    define(name, value, constant);
  };
  if (defineProperty(global, name, { get, set, configurable: true })) waiting.set(name, old);
}

/** Returns the names of those that the cells have declared or assigned to. */
function names() {
  const all = new Set([...declared, ...Object.keys(global).filter((name) => !builtIn.has(name))]);
  return [...all].filter((name) => Object.hasOwn(global, name));
}

module.exports = { declare, define, names };
