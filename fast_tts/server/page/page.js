const RATE = 24000;
const PEAK_SAMPLES = 240;
const LEAD_SEC = 0.03; // For the browser to take a chunk in time.
const $ = (id) => document.getElementById(id);

/** One request's audio: played as it arrives, and kept for the waveform and the download. */
class Take {
  constructor() {
    this.request = new AbortController();
    this.output = new AudioContext({ sampleRate: RATE });
    this.pieces = [];
    this.peaks = [];
    this.samples = 0;
    this.endsAt = 0;
    this.isOver = false;
    this.isWhole = false;
  }

  add(pcm) {
    const buffer = new AudioBuffer({ length: pcm.length, sampleRate: RATE });
    const floats = buffer.getChannelData(0);
    pcm.forEach((sample, index) => {
      floats[index] = sample / 32768;
      const peak = Math.floor((this.samples + index) / PEAK_SAMPLES);
      this.peaks[peak] = Math.max(this.peaks[peak] ?? 0, Math.abs(floats[index]));
    });
    if (this.endsAt < this.output.currentTime + LEAD_SEC / 3) {
      // On a whole sample, or every join would be interpolated.
      this.endsAt = Math.ceil((this.output.currentTime + LEAD_SEC) * RATE) / RATE;
    }
    const source = new AudioBufferSourceNode(this.output, { buffer });
    source.connect(this.output.destination);
    source.start(this.endsAt);
    this.endsAt += buffer.duration;
    this.samples += pcm.length;
    this.pieces.push(pcm);
  }

  get unheardSec() {
    return this.isOver ? 0 : Math.max(0, this.endsAt - this.output.currentTime);
  }

  stop() {
    if (!this.isOver) this.output.close();
    this.isOver = true;
    this.request.abort();
  }

  wav() {
    const size = 2 * this.samples;
    const format = [new Uint32Array([16]), new Uint16Array([1, 1]), new Uint32Array([RATE, 2 * RATE])];
    const header = ["RIFF", new Uint32Array([size + 36]), "WAVEfmt ", ...format, new Uint16Array([2, 16])];
    return new Blob([...header, "data", new Uint32Array([size]), ...this.pieces], { type: "audio/wav" });
  }
}

let take = null;

function report(message, isError = false) {
  $("status").textContent = message;
  $("status").classList.toggle("error", isError);
}

async function ask(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value.trim()) headers.Authorization = `Bearer ${$("key").value.trim()}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) {
    $("locked").hidden = false;
    throw new Error("Enter the server's API key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function requestBody() {
  const [clip] = $("clip").files;
  return JSON.stringify({
    input: $("text").value,
    voice: $("voice").value,
    language: $("language").value,
    speed: $("speed").valueAsNumber,
    instructions: $("instructions").value,
    response_format: "pcm",
    ...(clip && { ref_audio: await dataUrl(clip), ref_text: $("transcript").value }),
  });
}

async function receive(current) {
  const body = await requestBody();
  const started = performance.now();
  const response = await ask("v1/audio/speech", { method: "POST", body, signal: current.request.signal });
  const reader = response.body.getReader();
  const read = () => reader.read().catch(() => Promise.reject(new Error("The speech was interrupted by an error.")));
  let oddByte = [];
  for (let piece = await read(); !piece.done && !current.isOver; piece = await read()) {
    const bytes = new Uint8Array(oddByte.length + piece.value.length);
    bytes.set(oddByte);
    bytes.set(piece.value, oddByte.length);
    oddByte = bytes.slice(bytes.length & ~1);
    if (bytes.length < 2) continue;
    const elapsedMs = performance.now() - started;
    if (!current.samples) $("first-audio").textContent = `${Math.round(elapsedMs)} ms`;
    current.add(new Int16Array(bytes.buffer, 0, bytes.length >> 1));
    $("length").textContent = `${(current.samples / RATE).toFixed(1)} s`;
    $("real-time").textContent = `${((1000 * current.samples) / RATE / elapsedMs).toFixed(1)}×`;
    $("download").disabled = false;
    report("Speaking…");
  }
  current.isWhole = !current.isOver;
}

async function speak() {
  take?.stop();
  const current = (take = new Take());
  for (const id of ["first-audio", "length", "real-time"]) $(id).textContent = "–";
  $("stop").disabled = false;
  $("download").disabled = true;
  report("Waiting…");
  animate(current);
  await receive(current).catch((error) => current.isOver || report(error.message, true));
  while (current.unheardSec) await new Promise((resolve) => setTimeout(resolve, 50));
  await new Promise((resolve) => setTimeout(resolve, 1000 * (current.output.outputLatency || 0) + 100));
  if (!current.isOver) finish(current.isWhole && "Done.");
}

function finish(message) {
  take.stop();
  $("stop").disabled = true;
  if (message) report(message);
}

function animate(current) {
  if (current !== take) return;
  draw();
  if (!current.isOver) requestAnimationFrame(() => animate(current));
}

function draw() {
  const canvas = $("waveform");
  const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
  const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
  if (!take?.samples) return;
  const pen = canvas.getContext("2d");
  const colours = getComputedStyle(canvas);
  const [heard, unheard] = ["--accent", "--unheard"].map((name) => colours.getPropertyValue(name));
  const bar = 3 * devicePixelRatio;
  const peaksPerBar = take.peaks.length / (width / bar);
  const heardPeaks = (take.samples - take.unheardSec * RATE) / PEAK_SAMPLES;
  for (let index = 0; index * bar < width; index++) {
    const first = Math.floor(index * peaksPerBar);
    const peak = Math.max(0.01, ...take.peaks.slice(first, Math.ceil((index + 1) * peaksPerBar)));
    pen.fillStyle = first < heardPeaks ? heard : unheard;
    pen.fillRect(index * bar, (height * (1 - peak)) / 2, (2 * bar) / 3, height * peak);
  }
}

function download() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(take.wav());
  link.download = take.isWhole ? "speech.wav" : "speech-unfinished.wav";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

async function listVoices() {
  const { voices } = await (await ask("v1/audio/voices")).json();
  const chosen = $("voice").value;
  const options = voices.map(({ id, name }) => new Option(name, id, false, id === chosen));
  $("voice").replaceChildren(new Option("default", ""), ...options);
}

async function describeServer() {
  const [model] = (await (await ask("v1/audio/models")).json()).models;
  $("model").textContent = model.id;
  $("language").replaceChildren(
    new Option("default", ""),
    ...model.languages.map((name) => new Option(name)),
  );
  $("instructing").hidden = !model.follows_instructions;
  $("cloning").disabled = model.task_type !== "Base";
  if (model.words) {
    $("words").textContent = `This voice knows only these words: ${model.words.join(", ")}.`;
    $("words").hidden = false;
    $("text").value = model.words.slice(0, 6).join(" ");
  }
  await listVoices();
  await ask("v1/models"); // Shows the key's field, if one is needed.
}

const showError = (error) => report(error.message, true);
$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  speak().catch(showError);
});
$("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("form").requestSubmit();
});
$("stop").addEventListener("click", () => finish("Stopped."));
$("download").addEventListener("click", download);
$("key").addEventListener("change", () => listVoices().catch(showError));
$("voice").addEventListener("change", () => ($("clip").value = ""));
addEventListener("resize", draw);
describeServer().catch(showError);
