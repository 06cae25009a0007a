// Puts WGSL files through Tint, which enforces the rules on uniformity that naga does not.
//
//   node tint.mjs FOLDER FILE...      FOLDER is where npm installed the package webgpu
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [folder, ...paths] = process.argv.slice(2);
const { create } = await import(pathToFileURL(`${folder}/node_modules/webgpu/index.js`));
const dawn = create(["backend=null"]);
const device = await (await dawn.requestAdapter()).requestDevice();

let failures = 0;
for (const path of paths) {
  device.pushErrorScope("validation");
  device.createShaderModule({ code: readFileSync(path, "utf8") });
  const error = await device.popErrorScope();
  console.log(error ? `FAILED ${path}\n${error.message}` : `ok ${path}`);
  failures += Boolean(error);
}
// Dawn keeps the event loop alive for as long as `dawn` is.
process.stdout.write("", () => process.exit(dawn && failures ? 1 : 0));
