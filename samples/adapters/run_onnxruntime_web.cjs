// The wasm backend of onnxruntime-web as a suspect, under Node.
//
// npm install onnxruntime-web     (here or in a folder above; NODE_PATH names any other node_modules)
// bisect-ort run model.onnx --suspect 'command@node run_onnxruntime_web.cjs'

const fs = require("node:fs");
const path = require("node:path");

const [DID_NOT_RUN, CANNOT_TELL, DID_NOT_LOAD] = [1, 2, 3];
const ARRAYS = {
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  bool: Uint8Array,
};

const folder = process.argv.at(-1);
const read = (file) => new Uint8Array(fs.readFileSync(path.join(folder, file)));
const write = (file, data) => fs.writeFileSync(path.join(folder, file), data);

function fail(error, code) {
  // A C++ exception arrives as its address, which tells nothing.
  const message = typeof error === "number" ? "an exception in the wasm module" : String(error.message ?? error);
  fs.writeSync(2, message.replace(/\s+/g, " ") + "\n");
  process.exit(code);
}

async function main() {
  const ort = require("onnxruntime-web");
  ort.env.wasm.numThreads = 1;
  const request = JSON.parse(fs.readFileSync(path.join(folder, "inputs.json"), "utf8"));
  const externalData = request.weights.map((file) => ({ path: file, data: read(file) }));
  const session = await ort.InferenceSession.create(read("model.onnx"), { executionProviders: ["wasm"], externalData })
    .catch((error) => fail(error, DID_NOT_LOAD));
  const feed = request.inputs.map(({ name, type, shape, file }) => [
    name,
    new ort.Tensor(type, new ARRAYS[type](read(file).buffer), shape),
  ]);
  const results = await session.run(Object.fromEntries(feed)).catch((error) => fail(error, DID_NOT_RUN));
  const outputs = Object.entries(results).map(([name, { type, dims, data }], index) => {
    const file = `output_${index}.bin`;
    write(file, new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
    return { name, type, shape: dims, file };
  });
  write("outputs.json", JSON.stringify({ runtime: "onnxruntime-web", version: ort.env.versions.web, outputs }));
  // Node would first wait for the module to be compiled a second time, with optimizations.
  process.exit(0);
}

// An error of this script is no fault of the runtime.
main().catch((error) => fail(error, CANNOT_TELL));
