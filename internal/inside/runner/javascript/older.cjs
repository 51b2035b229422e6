// The rules for files that are older than the call, in a sandbox that strangers may share.
// Such a file must not take the place of an installed package, or of the call's own module.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { fileURLToPath, pathToFileURL } = require("node:url");
const { isMainThread } = require("node:worker_threads");

const INSTALLED = "/node_modules";
const KEPT = /^\/(workspace|tmp|home\/sandbox)\//;
const ENDINGS = ["", ".js", ".json", ".node", "/index.js", "/index.json", "/index.node"];

let call; // When it began, the last inode of each device by then, and its input files.

/** Whether an earlier call or an upload left this file. older.py has the same test. */
function isOlder(file) {
  if (!KEPT.test(file) || call.inputs.includes(file)) return false;
  const { ctimeNs, mtimeNs, dev, ino, nlink } = fs.lstatSync(file, { bigint: true });
  const began = BigInt(call.began);
  if (ctimeNs <= began) return true;
  if (dev in call.inodes && ino > BigInt(call.inodes[dev])) return false;
  return !(nlink === 1n && began < mtimeNs && mtimeNs <= ctimeNs);
}

function isOwn(file) {
  return KEPT.test(file) && fs.existsSync(file) && !isOlder(file);
}

/** Throws if the name of an installed package, or of one that the call has sent, has been led elsewhere by an older file. */
function checkPackage(specifier, importer, found) {
  const name = /^(@[^/]+\/)?[^./#][^/:]*(?=\/|$)/.exec(specifier)?.[0];
  // A library has its own versions of the packages that it needs.
  const isLibrary = !KEPT.test(importer) || (importer.includes("/node_modules/") && !isOwn(importer));
  if (!name || !path.isAbsolute(found) || isLibrary) return;
  const folder = `/node_modules/${name}/`;
  const installed = fs.existsSync(folder) && `${fs.realpathSync(folder)}/`;
  const rival = call.inputs.find((file) => file.includes(folder)) ?? (installed && `the installed ${INSTALLED}/${name}`);
  if (!rival || (installed && found.startsWith(installed))) return;
  if (isOwn(found) && (found.includes(folder) || isOwn(manifestOf(importer)))) return;
  const error = new Error(
    `'${specifier}' is both ${found}, by way of a file that is older than this call, and ${rival}. ` +
      "To use the first, send it with the call, or import it by its path. To use the second, rename or remove the first.",
  );
  throw Object.assign(error, { code: "ERR_AMBIGUOUS_MODULE" });
}

function manifestOf(file) {
  const folder = path.dirname(file);
  return fs.existsSync(`${folder}/package.json`) || folder === "/" ? `${folder}/package.json` : manifestOf(folder);
}

/** Returns the call's own module of those that a path may mean, as require() tries several endings. */
function findOwn(stem) {
  return ENDINGS.map((ending) => path.normalize(stem + ending)).find((file) => isOwn(file) && fs.statSync(file).isFile());
}

function guardRequire() {
  const resolve = Module._resolveFilename;
  Module._resolveFilename = function (specifier, parent, ...rest) {
    const found = resolve.call(this, specifier, parent, ...rest);
    const importer = parent?.filename;
    if (!importer || rest[1]?.paths) return found;
    if (!/^(\.\.?(\/|$)|\/)/.test(specifier)) {
      checkPackage(specifier, importer, found);
      return found;
    }
    const stem = path.resolve(path.dirname(importer), specifier) + (/(^|\/)\.{0,2}$/.test(specifier) ? "/" : "");
    const own = KEPT.test(stem) && findOwn(stem);
    // An own package.json may name any file.
    return own && (isOlder(found) || !found.startsWith(stem)) && !findOwn(`${stem}/package.json`) ? fs.realpathSync(own) : found;
  };
}

function checkImport(specifier, { parentURL }, resolved) {
  if (parentURL?.startsWith("file:") && resolved.url.startsWith("file:")) {
    checkPackage(specifier, fileURLToPath(parentURL), fileURLToPath(resolved.url));
  }
  return resolved;
}

/** An import names its file exactly, so only a package's name can be led astray. */
function guardImport() {
  if (Module.registerHooks) {
    Module.registerHooks({ resolve: (specifier, context, next) => checkImport(specifier, context, next(specifier, context)) });
  } else if (isMainThread) {
    // Before 22.15 the hooks run in a thread of their own, which loads this file.
    Module.register(pathToFileURL(__filename), { data: call });
  }
}

exports.initialize = (settings) => void (call = settings);
exports.resolve = async (specifier, context, next) => checkImport(specifier, context, await next(specifier, context));
exports.enforce = (settings) => {
  call = settings;
  guardRequire();
  if (fs.existsSync(INSTALLED) || call.inputs.some((file) => file.includes("/node_modules/"))) guardImport();
};
