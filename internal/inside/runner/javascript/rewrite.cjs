// Turns a cell into plain scripts, with every line where it was.
//
// Its variables become properties of the global object, so that a later cell can declare
// them again in any way, and earlier functions then see the new values. Its statements
// become the body of an async function, so that they can await. The text of the
// functions in it stays as it is, as code may send that elsewhere.
"use strict";

const { blank, Edits, LINE_END } = require("./edits.cjs");
const syntax = require("./syntax.cjs");

// The async function's parameter, which every await at the top level passes through.
const GATE = "$gate";
const META = "$importMeta";

/**
 * Returns:
 *   imports    each import statement, as { specifier, attributes, bindings: [[local, exported]] }
 *   declared   the cell's variables, as syntax.declaredNames gives them
 *   assigned   the names that it assigns to, in any scope
 *   functions  a script that declares its functions
 *   body       a script that gives the async function; both have one more line before the cell's first
 *   column     a function from a line and a column of either script to the cell's own column
 */
function rewrite(source, name) {
  const program = parse(source, name);
  const edits = new Edits(source);
  if (source.startsWith("#!")) edits.replace(0, 2, "//");
  editLast(program.body.at(-1), edits);
  const hoisted = program.body.map((statement) => editModuleSyntax(statement, edits)).filter(isFunction);
  editStatements(program, source, edits);

  const { text, moved, column } = edits.apply();
  const strict = program.body.some(({ directive }) => directive === "use strict") ? '"use strict";' : "";
  let [functions, body, at] = ["", "", 0];
  for (const statement of hoisted) {
    const start = moved(statement.start);
    const [before, own] = [text.slice(at, start), text.slice(start, start + statement.end - statement.start)];
    functions += blank(before) + own;
    body += `${before};${blank(own).slice(1)}`;
    at = start + own.length;
  }
  return {
    imports: program.body.filter(({ type }) => type === "ImportDeclaration").map(describeImport),
    declared: syntax.declaredNames(program),
    assigned: assignedNames(program),
    functions: `${strict}\n${functions}`,
    body: `async (${GATE}) => {${strict}\n${body}${text.slice(at)}\n}`,
    column,
  };
}

function isFunction(statement) {
  return statement.type === "FunctionDeclaration";
}

function parse(source, name) {
  try {
    return syntax.parse(source);
  } catch (fault) {
    if (!fault.loc) throw fault;
    const { line, column } = fault.loc;
    const error = new SyntaxError(fault.message.replace(/ \(\d+:\d+\)$/, ""));
    error.stack = `${name}:${line}\n${source.split(LINE_END)[line - 1]}\n${" ".repeat(column)}^\n\n${error}\n    at ${name}:${line}:${column + 1}`;
    throw error;
  }
}

/** Takes out import and export, and returns the statement that is left. */
function editModuleSyntax(statement, edits) {
  const { type, start, end, declaration } = statement;
  if (!/^(Import|Export)/.test(type)) return statement;
  if (!declaration) {
    edits.replace(start, end, ";");
  } else if (declaration.id || declaration.declarations) {
    edits.replace(start, declaration.start, ";");
    return declaration;
  } else {
    edits.replace(start, declaration.start, "0,");
    edits.wrap(statement, "", ";");
  }
  return statement;
}

/** Returns the value in a list, as the async function would await it. */
function editLast(statement, edits) {
  if (statement?.type !== "ExpressionStatement") return;
  // A promise that is only being stored is not waited for.
  edits.wrap(statement.expression, "return [(", `), ${statement.expression.type === "AssignmentExpression"}]`);
}

function editStatements(program, source, edits) {
  syntax.walk(program, (node, parent) => {
    if (syntax.declaresGlobals(node, parent) && node.type === "ClassDeclaration") {
      edits.wrap(node, `${node.id.name}=`, ";");
    } else if (syntax.declaresGlobals(node, parent) && node.declarations) {
      editDeclaration(node, parent, source, edits);
    } else if (node.type === "AwaitExpression") {
      edits.wrap(node.argument, ` ${GATE}(`, ")");
    } else if (node.type === "ForOfStatement" && node.await) {
      edits.wrap(node.body, `{await ${GATE}();`, "}");
    }
    return !syntax.isScope(node);
  });
  syntax.walk(program, (node) => {
    if (node.type === "MetaProperty" && node.meta.name === "import") edits.replace(node.start, node.end, META);
  });
}

/** Turns `let a = 1, b` into `0,  a = 1, b=void 0;`. The number lets a pattern follow. */
function editDeclaration(node, parent, source, edits) {
  const isLoopVariable = parent.left === node;
  if (!isLoopVariable && parent.init !== node && source[node.end - 1] !== ";") edits.wrap(node, "", ";");
  edits.replace(node.start, node.start + node.kind.length, isLoopVariable ? "" : "0,");
  for (const declarator of node.declarations) {
    if (!declarator.init && node.kind === "let") edits.wrap(declarator, "", "=void 0");
  }
}

function describeImport({ source, specifiers, attributes = [] }) {
  const nameOf = (node) => node.name ?? node.value;
  const exported = ({ type, imported }) => (imported ? nameOf(imported) : type === "ImportDefaultSpecifier" ? "default" : null);
  return {
    specifier: source.value,
    attributes: Object.fromEntries(attributes.map(({ key, value }) => [nameOf(key), value.value])),
    bindings: specifiers.map((each) => [each.local.name, exported(each)]),
  };
}

function assignedNames(program) {
  const names = [];
  syntax.walk(program, ({ type, left, argument }) => {
    if (/^(AssignmentExpression|UpdateExpression|For(In|Of)Statement)$/.test(type)) names.push(...syntax.namesIn(left ?? argument));
  });
  return names;
}

module.exports = { META, rewrite };
