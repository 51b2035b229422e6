// Reads code with the parsers that Node.js has for its own use.
"use strict";

const Module = require("node:module");
const process = require("node:process");

const { Map } = globalThis; // A cell may declare this name.

function refuseTypeScript() {
  throw new Error(
    `typescript needs a Node.js that strips types (22.18, 23.6 or later), and this build of ${process.version} does not: ` +
      "use an environment made by `sealbox env create NAME --node PATH`",
  );
}

/** Turns types into spaces, so all else stays on its line and in its column. */
function stripTypes(source, name) {
  if (!process.features.typescript) refuseTypeScript();
  const { emitWarning } = process;
  process.emitWarning = () => {}; // It calls itself experimental.
  try {
    return Module.stripTypeScriptTypes(source);
  } catch (error) {
    // The stack begins with the line's number, after an empty file name.
    if (name) error.stack = error.stack.replace(/^(?=:\d+\n)/, name);
    throw error;
  } finally {
    process.emitWarning = emitWarning;
  }
}

/** Returns the tree of sloppy code that may also import, export and await. It needs --expose-internals. */
function parse(source, allowReturnOutsideFunction = false) {
  return require("internal/deps/acorn/acorn/dist/acorn").parse(source, {
    ecmaVersion: "latest",
    allowAwaitOutsideFunction: true,
    allowImportExportEverywhere: true,
    allowReturnOutsideFunction,
    preserveParens: true,
  });
}

/** Calls visit(node, parent) for each node, and passes over those within one for which it returns false. */
function walk(node, visit, parent) {
  if (visit(node, parent) === false) return;
  for (const key in node) {
    const child = node[key];
    if (Array.isArray(child)) child.forEach((each) => each && walk(each, visit, node));
    else if (typeof child?.type === "string") walk(child, visit, node);
  }
}

/** Whether var and await within a node are its own. */
function isScope(node) {
  return /Function|StaticBlock/.test(node.type);
}

/** Returns the variables that a pattern binds, or that are assigned to through it. */
function namesIn(pattern) {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "ObjectPattern":
      return pattern.properties.flatMap((each) => namesIn(each.value ?? each));
    case "ArrayPattern":
      return pattern.elements.flatMap(namesIn);
    case "AssignmentPattern":
    case "RestElement":
    case "ParenthesizedExpression":
      return namesIn(pattern.left ?? pattern.argument ?? pattern.expression);
    default:
      return [];
  }
}

/** Whether a node declares variables that last as long as the program. */
function declaresGlobals(node, parent) {
  if (node.type === "VariableDeclaration" && node.kind === "var") return true;
  const declares = /^(Function|Class)Declaration$/.test(node.type) ? node.id : /^(let|const)$/.test(node.kind);
  return Boolean(declares) && /^(Program|Export)/.test(parent.type);
}

/** Returns how each of a program's own variables is declared: var, let, const, function or import. */
function declaredNames(program) {
  const kinds = new Map();
  walk(program, (node, parent) => {
    if (node.type === "ImportDeclaration") {
      for (const { local } of node.specifiers) kinds.set(local.name, "import");
    } else if (declaresGlobals(node, parent)) {
      const kind = node.kind ?? (node.type === "ClassDeclaration" ? "let" : "function");
      for (const name of (node.declarations ?? [node]).flatMap(({ id }) => namesIn(id))) kinds.set(name, kind);
    }
    return !isScope(node);
  });
  return kinds;
}

module.exports = { declaredNames, declaresGlobals, isScope, namesIn, parse, refuseTypeScript, stripTypes, walk };
