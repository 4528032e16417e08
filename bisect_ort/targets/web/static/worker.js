// Holds the runtime and the sessions of one model's stages, and answers each job to the server.
"use strict";

// The runtime tells only its log where it placed the nodes. It takes these functions as it loads.
const log = [];
for (const level of ["debug", "info", "log", "warn", "error"]) console[level] = (...words) => log.push(words.join(" "));
importScripts("session.js");

const MOST_ERRORS = 10;
const sessions = [];
let compiled = {};

// Compiling the runtime takes longer than most models. Its code has no state, so the page keeps it for the next worker.
WebAssembly.instantiateStreaming = async (fetching, imports) => {
  const response = await fetching;
  if (compiled[response.url]) response.body.cancel();
  else postMessage({[response.url]: compiled[response.url] = await WebAssembly.compileStreaming(response)});
  return {module: compiled[response.url], instance: await WebAssembly.instantiate(compiled[response.url], imports)};
};

// What fails here is no error of the runtime.
class TransferError extends Error {}

async function transferring(work) {
  try {
    return await work();
  } catch (error) {
    throw new TransferError(error.message);
  }
}

async function received({name, type, dims, file}) {
  const bytes = await bytesOf(`file/${file}`);
  return {name, type, dims, data: type === "string" ? JSON.parse(new TextDecoder().decode(bytes)) : bytes};
}

async function sent({name, type, dims, data}) {
  if (type === "string") return {name, type, dims, strings: data};
  // A copy, since a view of shared memory can't be sent.
  const body = new Blob([new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice()]);
  const response = await fetch("tensor", {method: "POST", body});
  if (!response.ok) throw new Error(await response.text());
  return {name, type, dims, file: await response.text()};
}

const calls = {
  async load({script, model, weights, options, webgpu}) {
    const [bytes, ...externalData] = await transferring(() => {
      if (!self.ort) importScripts(`dist/${script}`);
      const external = weights.map(async ([path, file]) => ({path, data: await bytesOf(`file/${file}`)}));
      return Promise.all([bytesOf(`file/${model}`), ...external]);
    });
    const verbose = {logSeverityLevel: 0, logVerbosityLevel: 1};
    sessions.push(await Session.create(bytes, {...options, ...verbose, ...(weights.length && {externalData})}, webgpu));
  },

  async run({number, inputs}) {
    const outputs = await sessions[number].run(await transferring(() => Promise.all(inputs.map(received))));
    return {outputs: await transferring(() => Promise.all(outputs.map(sent)))};
  },
};

async function replyTo(job) {
  const lost = gpu.lost.then(message => ({lost: message}));
  try {
    return await Promise.race([calls[job.call](job), lost]);
  } catch (error) {
    if (error instanceof TransferError) return {transfer_error: error.message};
    // The error of a lost device may come before the news of it.
    const failed = typeof error === "number" ? {threw_number: true} : {error: String(error?.message ?? error)};
    return Promise.race([lost, new Promise(resolve => setTimeout(resolve, 50, failed))]);
  }
}

onmessage = async ({data: [job, modules]}) => {
  compiled = modules;
  const known = gpu.errors.length, reply = await replyTo(job);
  // In a later run, a shader that did not compile is only called invalid. The first error has the cause.
  const errors = gpu.errors.length > known ? gpu.errors.slice(0, MOST_ERRORS) : [];
  await fetch("answer", {method: "POST", body: JSON.stringify({
    id: job.id,
    ...reply,
    log: log.splice(0),
    gpu_errors: errors.map(error => error.message),
    is_full: errors.some(error => error instanceof GPUOutOfMemoryError),
  })});
};
