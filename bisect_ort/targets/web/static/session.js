const ARRAYS = {
  float16: self.Float16Array ?? Uint16Array, float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int4: Int8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint4: Uint8Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

// A shader that does not compile need not make run() throw: only the device tells.
const gpu = {device: null, errors: []};
gpu.lost = new Promise(resolve => gpu.onLost = resolve);
if (self.GPUAdapter) {
  const request = GPUAdapter.prototype.requestDevice;
  GPUAdapter.prototype.requestAdapterInfo ??= async function () { return this.info; };  // for 1.17 and 1.18
  GPUAdapter.prototype.requestDevice = async function (descriptor) {
    gpu.device = await request.call(this, descriptor);
    gpu.device.addEventListener("uncapturederror", event => gpu.errors.push(event.error));
    gpu.device.lost.then(({reason, message}) => reason === "destroyed" || gpu.onLost(message));
    return gpu.device;
  };
}

async function bytesOf(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} is missing`);
  return response.arrayBuffer();
}

class Session {
  static async create(model, options, webgpu) {
    Object.assign(ort.env.webgpu, webgpu);
    ort.env.wasm.wasmPaths = new URL("dist/", location).href;
    ort.env.wasm.numThreads = 1;
    return new Session(await ort.InferenceSession.create(new Uint8Array(model), options), options.enableGraphCapture);
  }

  constructor(session, capturesGraph) {
    Object.assign(this, {session, capturesGraph, buffers: new Map()});
  }

  // Each input has a name, a type and dims, and its `data` as bytes or as strings. So has each output.
  async run(inputs) {
    const feed = Object.fromEntries(inputs.map(input => [input.name, this.tensorOf(input)]));
    const tensors = this.session.outputMetadata?.filter(output => output.isTensor).map(output => output.name);
    const results = await this.session.run(feed, tensors?.length ? tensors : this.session.outputNames);
    const outputs = [];
    for (const [name, tensor] of Object.entries(results)) {
      outputs.push({name, type: tensor.type, dims: tensor.dims, data: await tensor.getData()});
    }
    await gpu.device?.queue.onSubmittedWorkDone();  // lets late errors arrive
    return outputs;
  }

  tensorOf({name, type, dims, data}) {
    if (!this.capturesGraph) return new ort.Tensor(type, type === "string" ? data : new ARRAYS[type](data), dims);
    // A captured graph reads the buffers of its first run.
    const padded = new Uint8Array(Math.max(Math.ceil(data.byteLength / 16), 1) * 16);
    padded.set(new Uint8Array(data));
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    if (!this.buffers.has(name)) this.buffers.set(name, gpu.device.createBuffer({size: padded.length, usage}));
    gpu.device.queue.writeBuffer(this.buffers.get(name), 0, padded);
    return ort.Tensor.fromGpuBuffer(this.buffers.get(name), {dataType: type, dims});
  }
}
