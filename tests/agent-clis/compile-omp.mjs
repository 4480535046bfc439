// Compiles OMP's npm bundle to bytecode, as OMP does for its own binary releases. Run it with bun, in the install directory.
// A launch of the bundle parses its 23 MB once for each worker thread and daemon, which makes it the suite's largest cost.
import { realpathSync } from "node:fs";
import { dirname } from "node:path";

const bundlePath = realpathSync("node_modules/@oh-my-pi/pi-coding-agent/dist/cli.js");
const bundleDirectory = dirname(bundlePath);

// Dependencies and assets stay where npm put them.
const externalPackages = {
  name: "external-packages",
  setup(build) {
    build.onResolve({ filter: /^(@oh-my-pi\/pi-natives|puppeteer-core|@babel)/ }, ({ path }) => ({
      path: Bun.resolveSync(path, bundleDirectory),
      external: true,
    }));
  },
};

await Bun.build({
  entrypoints: [bundlePath],
  format: "esm",
  bytecode: true,
  packages: "external",
  plugins: [externalPackages],
  banner: `globalThis.requireInstalled = process.getBuiltinModule("module").createRequire(${JSON.stringify(bundlePath)});`,
  define: {
    "import.meta.dir": JSON.stringify(bundleDirectory),
    "import.meta.require": "globalThis.requireInstalled",
  },
  compile: { outfile: "compiled/omp", autoloadPackageJson: true },
});
