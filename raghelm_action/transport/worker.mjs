// Serves a user's JavaScript or TypeScript function over the JSON lines protocol of worker.py.
// Arguments: FILE:EXPORT, the path of a wrapper module or "", and the path aliases as JSON.
// It runs in the user's Node.js, so it imports only built-in modules.

import fs from "node:fs";
import { registerHooks } from "node:module";
import { Socket } from "node:net";
import path from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath, pathToFileURL } from "node:url";
import { inspect } from "node:util";

const PACKAGE_URL = new URL("..", import.meta.url).href;
const SUFFIXES = [".ts", ".mts", ".cts", ".js", ".mjs", ".cjs"];
const MAX_CAUSE_COUNT = 8;

/** Return the paths that a bundler would try for `specifier`, without their suffixes. */
function listImportPaths(specifier, parentURL, aliases) {
  if (specifier.startsWith(".")) return [path.resolve(path.dirname(fileURLToPath(parentURL)), specifier)];
  return aliases.flatMap(([pattern, replacement]) => {
    const [prefix, suffix] = pattern.split("*");
    if (suffix === undefined) return specifier === pattern ? [replacement] : [];
    if (!specifier.startsWith(prefix) || !specifier.endsWith(suffix)) return [];
    return [replacement.replace("*", () => specifier.slice(prefix.length, specifier.length - suffix.length))];
  });
}

/** Resolve the imports that only TypeScript and bundlers do: no suffix, `.js` for `.ts`, and `aliases`. */
function registerResolver(aliases) {
  registerHooks({
    resolve(specifier, context, nextResolve) {
      const { parentURL } = context;
      try {
        return nextResolve(specifier, context);
      } catch (error) {
        if (!parentURL?.startsWith("file:") || parentURL.includes("/node_modules/")) throw error;
        const file = listImportPaths(specifier, parentURL, aliases)
          .flatMap((importPath) => [importPath.replace(/\.[cm]?[jt]s$/, ""), path.join(importPath, "index")])
          .flatMap((stem) => SUFFIXES.map((suffix) => stem + suffix))
          .find(fs.existsSync);
        if (!file) throw error;
        return { url: pathToFileURL(fs.realpathSync(file)).href, shortCircuit: true };
      }
    },
  });
}

/** Import `name`, given as FILE:EXPORT. Return the export, the object that has it, and its key there. */
async function importObject(name) {
  const [, file, exportPath] = name.match(/(.*):(.*)/s);
  const keys = exportPath.split(".");
  const namespace = await import(pathToFileURL(file));
  // Node.js detects only some names of a CommonJS module, and a compiler nests its default export.
  const commonJsExports = Object(namespace["module.exports"]);
  let value = keys[0] in commonJsExports ? commonJsExports : namespace;
  const exportNames = new Set([...Object.keys(namespace), ...Object.keys(commonJsExports)]);
  exportNames.delete("module.exports");
  let owner;
  for (const key of keys) [owner, value] = [value, value?.[key]];
  if (value === undefined) {
    throw new TypeError(`${file} has no export ${exportPath}. It exports: ${[...exportNames].join(", ") || "nothing"}`);
  }
  return { value, owner, key: keys.at(-1) };
}

/** Return the function to call, which has the `conversationFields` that it receives. */
async function loadFunction(name, wrapperPath) {
  // The wrapper may observe libraries, so it is loaded before them.
  const wrapper = wrapperPath && (await import(new URL(wrapperPath, PACKAGE_URL)));
  const exported = await importObject(name);
  if (wrapper) return wrapper.default(exported);
  if (typeof exported.value !== "function") throw new TypeError(`${name} is not a function`);
  return exported.value.bind(exported.owner);
}

/** Return the stack of `thrown` and its causes, with the status and retry data that HTTP clients attach. */
function serializeException(thrown) {
  const errors = [];
  // The AI SDK's RetryError has its cause in `lastError`.
  for (let error = thrown; error && errors.length < MAX_CAUSE_COUNT; error = error.cause ?? error.lastError) {
    errors.push(error);
  }
  const getStatus = (error) => error.statusCode ?? error.status ?? error.response?.status;
  const httpError = errors.find((error) => Number.isInteger(getStatus(error)) && getStatus(error) >= 400);
  const headers = httpError?.responseHeaders ?? httpError?.headers ?? httpError?.response?.headers;
  const stackLines = errors
    .map((error) => error.stack ?? inspect(error))
    .join("\nCaused by: ")
    .split("\n");
  const isInternalFrame = (line) => /^\s+at /.test(line) && (line.includes(PACKAGE_URL) || /[ (]node:/.test(line));
  return {
    error: stackLines.filter((line) => !isInternalFrame(line)).join("\n") || `the function threw ${inspect(thrown)}`,
    status: httpError ? getStatus(httpError) : null,
    retry_after: headers?.get?.("retry-after") ?? headers?.["retry-after"] ?? null,
    transient: errors.some((error) =>
      /Connect|Timeout|ECONN|ETIMEDOUT|UND_ERR_SOCKET/.test(`${error.constructor?.name} ${error.name} ${error.code}`),
    ),
  };
}

/** Convert the values that JSON.stringify would reject, or would write as an empty object. */
function toJsonable(_, value) {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  return Error.isError(value) ? String(value) : value;
}

async function serveRequests(name, wrapperPath, aliases) {
  // The launcher moves the protocol to descriptors 3 and 4, so that user code cannot corrupt it. Windows has
  // no launcher, so only output that goes through `process.stdout` is redirected.
  const [requestFd, replyFd] = process.platform === "win32" ? [0, 1] : [3, 4];
  if (replyFd === 1) process.stdout.write = process.stderr.write.bind(process.stderr);
  const sendLine = (line) => fs.writeFileSync(replyFd, `${line}\n`);
  registerResolver(JSON.parse(aliases));
  let call;
  try {
    call = await loadFunction(name, wrapperPath);
  } catch (error) {
    process.stderr.write(serializeException(error).error);
    process.exit(1);
  }
  sendLine(JSON.stringify(call.conversationFields ?? []));
  // A socket polls the pipe. A file stream would occupy a thread, and block `process.exit`.
  for await (const line of createInterface(new Socket({ fd: requestFd, writable: false }))) {
    let reply;
    try {
      reply = JSON.stringify({ result: (await call(...JSON.parse(line))) ?? null }, toJsonable);
    } catch (error) {
      reply = JSON.stringify(serializeException(error));
    }
    sendLine(reply);
  }
  // The application may have open connections or timers.
  process.exit(0);
}

await serveRequests(...process.argv.splice(2));
