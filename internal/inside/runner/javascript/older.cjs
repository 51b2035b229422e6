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

/** Throws if an installed package's name has led anywhere but to that package or the call's own file. */
function checkPackage(specifier, importer, found) {
  const name = /^(@[^/]+\/)?[^./#][^/:]*(?=\/|$)/.exec(specifier)?.[0];
  if (!name || !path.isAbsolute(found) || !fs.existsSync(`${INSTALLED}/${name}`)) return;
  // A library has its own versions of the packages that it needs.
  if (!KEPT.test(importer) || importer.includes("/node_modules/")) return;
  const isOwn = KEPT.test(found) && !isOlder(found) && (found.includes(`/node_modules/${name}/`) || !isOlder(manifestOf(importer)));
  if (isOwn || found.startsWith(`${fs.realpathSync(`${INSTALLED}/${name}`)}/`)) return;
  const error = new Error(
    `'${specifier}' is both ${found}, by way of a file that is older than this call, and the installed ${INSTALLED}/${name}. ` +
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
  const isOwn = (file) => KEPT.test(file) && fs.existsSync(file) && fs.statSync(file).isFile() && !isOlder(file);
  return ENDINGS.map((ending) => path.normalize(stem + ending)).find(isOwn);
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
  if (fs.existsSync(INSTALLED)) guardImport();
};
