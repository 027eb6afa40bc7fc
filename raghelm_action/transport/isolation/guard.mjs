// Denies a Node.js process the modules and files that RAGHELM_GUARD_RULES forbids, and logs each attempt.

import fs from "node:fs";
import module from "node:module";
import path from "node:path";
import { fileURLToPath } from "node:url";

const rules = JSON.parse(fs.readFileSync(process.env.RAGHELM_GUARD_RULES, "utf8"));
const isAllowedByPath = new Map(Object.entries(rules.is_allowed_by_path));

/** Throw if `file`, a path or a file URL, is forbidden. */
function checkFile(file) {
  if (!(typeof file === "string" || file instanceof URL) || !fs.existsSync(file)) return;
  const realPath = fs.realpathSync(file instanceof URL ? fileURLToPath(file) : file);
  let ancestor = realPath;
  while (!isAllowedByPath.has(ancestor) && ancestor !== path.dirname(ancestor)) ancestor = path.dirname(ancestor);
  if (isAllowedByPath.get(ancestor) === false) {
    fs.appendFileSync(rules.log_path, `${realPath}\n`);
    throw new Error(`${realPath} belongs to the main checkout`);
  }
}

for (const [owner, names] of [
  [fs, ["open", "openSync", "readFile", "readFileSync"]],
  [fs.promises, ["open", "readFile"]],
]) {
  for (const name of names) {
    owner[name] = new Proxy(owner[name], {
      apply(original, thisValue, args) {
        // Appending, as to a log, neither loads nor replaces anything.
        if (args[1] !== "a") checkFile(args[0]);
        return Reflect.apply(original, thisValue, args);
      },
    });
  }
}
module.syncBuiltinESMExports();
module.registerHooks?.({
  load(url, context, nextLoad) {
    if (url.startsWith("file:")) checkFile(new URL(url));
    return nextLoad(url, context);
  },
});
