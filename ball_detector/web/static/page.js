// Renders the server's state, and sends it the user's actions. No text is ever inserted as HTML.

const KEY_QUERY = new URL(import.meta.url).search; // every request needs the key
const { drawGroundMap, drawPreview } = await import(`./canvas.js${KEY_QUERY}`);

const PREVIEW_TIMEOUT_MS = 1500; // after this, the overlay covers the preview
const MIN_DRAG_PX = 12; // a smaller movement is a tap
const NEWLINE_BYTE = 10;
const $ = (selector) => document.querySelector(selector);
const canvas = $("#preview");

let socket;
let state = {};
let connectionError = "Connecting";
let preview; // the newest image with its metadata
let previewTimeMs = -Infinity;
let selection; // after a tap: the frozen preview, and the server's response
let drag; // while a pointer is down: its start and current positions
let dismissedTaskNumber; // a task that ended before the page was opened is not shown

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const createButton = (text, onclick, className = "") =>
  createElement("button", { type: "button", onclick, className }, text);
const capitalize = (text) => text.replace(/^\p{Ll}/u, (letter) => letter.toUpperCase());
const getViewName = () => $("#views :checked").value;
const isIgnoreModeOn = () => $("#ignore").getAttribute("aria-pressed") === "true";

// Sets an element's text, and hides it if that is empty.
function setText(selector, text) {
  const element = $(selector);
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

// Rebuilds a list only when its items change, so that no button is replaced during a tap.
function renderList(selector, items, createItem) {
  const element = $(selector);
  const contents = JSON.stringify(items);
  if (element.dataset.contents !== contents) element.replaceChildren(...items.map(createItem));
  element.dataset.contents = contents;
}

// Returns the response, or shows the error and returns undefined.
async function sendAction(action, fields) {
  setText("#error", "");
  selectChannel(state.detector); // from now on, the server does not switch to another detector
  let error = "there is no connection to the robot";
  try {
    const body = JSON.stringify({ action, detector: state.detector, ...fields });
    const response = await (await fetch(`action${KEY_QUERY}`, { method: "POST", body })).json();
    if (!response.error) return response;
    error = response.error;
  } catch { /* the default error applies */ }
  setText("#error", capitalize(error));
  $("#error").scrollIntoView({ block: "nearest" });
}

// The connection

function connect() {
  if (document.hidden || socket) return;
  const connection = new WebSocket(new URL(`stream${KEY_QUERY}`, location.href).href.replace("http", "ws"));
  socket = connection;
  connection.binaryType = "arraybuffer";
  connection.onopen = () => selectChannel(state.detector ?? "");
  connection.onmessage = async ({ data }) => {
    const messageType = typeof data === "string" ? "state" : "preview";
    try {
      await (messageType === "state" ? onState(JSON.parse(data)) : onPreview(new Uint8Array(data)));
    } finally {
      if (connection.readyState === WebSocket.OPEN) connection.send(messageType); // the acknowledgement
    }
  };
  connection.onclose = async ({ reason }) => {
    socket = undefined;
    const response = await fetch(KEY_QUERY).catch(() => ({}));
    if (socket?.readyState === WebSocket.OPEN) return;
    connectionError = response.status === 403
      ? "The page's server has restarted. Open the new address that it printed."
      : reason || "There is no connection to the robot. Trying again.";
    renderState();
  };
}

function selectChannel(detector) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(`${getViewName()} ${detector}`);
}

function onState(newState) {
  state = newState;
  connectionError = "";
  dismissedTaskNumber ??= state.task?.stage === "working" ? 0 : state.task?.number ?? 0;
  renderState();
}

async function onPreview(bytes) {
  const end = bytes.indexOf(NEWLINE_BYTE);
  const metadata = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
  const image = await createImageBitmap(new Blob([bytes.subarray(end + 1)], { type: "image/jpeg" }));
  if (preview !== selection?.preview) preview?.image.close();
  preview = { ...metadata, image };
  previewTimeMs = performance.now();
  renderPreview();
}

// Rendering

function renderPreview() {
  const isStale = performance.now() - previewTimeMs > PREVIEW_TIMEOUT_MS;
  const isHealthy = state.level === "ok" && state.enabled;
  const overlayText = connectionError || capitalize(isHealthy ? "waiting for an image" : state.message);
  const hasOverlay = connectionError || (isStale && !selection) || state.enabled === false;
  setText("#overlay", hasOverlay ? overlayText : "");
  $("#status").className = connectionError ? "" : state.level;
  const frozenNote = selection ? " (the image is frozen while you choose)" : "";
  setText("#status", connectionError ? "Not connected" : capitalize(state.message) + frozenNote);
  $("#ground").hidden = isStale || !preview.ground;
  for (const element of document.querySelectorAll("#colors .count")) {
    const count = isStale ? 0 : preview.balls.filter(([, , , name]) => name === element.dataset.name).length;
    element.textContent = isStale ? "" : `${count || "none"} in view`;
  }
  if (preview) drawPreview(canvas, selection?.preview ?? preview, selection?.circle, drag && getDragBox());
  if (!$("#ground").hidden) drawGroundMap($("#ground-map"), preview, new Map(state.colors));
}

function renderState() {
  const isOnline = !connectionError && state.level !== "offline";
  const names = [...new Set([...(state.detectors ?? []), state.detector])];
  renderList("#detectors", names, (name) => createElement("option", { value: name }, name));
  Object.assign($("#detectors"), { value: state.detector, hidden: names.length < 2 });
  Object.assign($("#pause"), { checked: state.enabled === false, disabled: !isOnline });
  setText("#rate", isOnline && state.enabled ? `${state.rate} frames/s` : "");
  $("#settings").hidden = !isOnline;
  if (isOnline) renderSettings();
  renderTask(connectionError ? undefined : state.task);
  renderHint();
  renderPreview();
}

// Describes a box by its position. An image path or a list of boxes is returned unchanged.
function describeRegion(region) {
  const [left, top, right, bottom, extra] = region.split(/[,;]/).map(Number);
  if (extra !== undefined || Number.isNaN(left + top + right + bottom)) return region;
  const nameThird = (low, high, names) => names[Math.floor(1.5 * (low + high))];
  return `${nameThird(top, bottom, ["top", "middle", "bottom"])} ${nameThird(left, right, ["left", "", "right"])}`;
}

function createColorItem([name, rgb, isDefault]) {
  const sample = createElement("span", { className: "color-sample" });
  sample.style.background = rgb;
  const count = createElement("span", { className: "count" });
  count.dataset.name = name;
  const label = createElement("span", {}, isDefault ? `${name} (an example)` : name);
  const forgetButton = isDefault ? "" : createButton("Forget", () => sendAction("forget", { name }), "secondary");
  return createElement("li", {}, sample, label, count, forgetButton);
}

function createRegionItem(region) {
  return createElement("li", { title: region },
    createElement("span", { className: "color-sample hatched" }),
    createElement("span", {}, `Ignored: ${describeRegion(region)}`),
    createButton("Remove", () => sendAction("unignore", { region }), "secondary"));
}

function renderSettings() {
  renderList("#colors", state.colors.map((color) => [...color, state.uses_default_model]), createColorItem);
  renderList("#ignored", state.ignored, createRegionItem);
  renderList("#notes", state.restart_notes, ([note, setting]) =>
    createElement("p", {}, note, createElement("code", {}, setting)));
  setText("#undo", state.undo.label);
}

function renderTask(task) {
  const card = $("#task");
  card.hidden = !task || task.number <= dismissedTaskNumber;
  if (card.hidden) return;
  card.className = `card ${task.stage}`;
  setText("#task h2", task.title);
  setText("#task .lines", task.lines.map(capitalize).join("\n"));
  setText("#task pre", task.details.join("\n"));
  $("#task details").hidden = !task.details.length;
  const progressBar = $("#task progress");
  progressBar.hidden = task.is_finished;
  if (task.progress === null) progressBar.removeAttribute("value");
  else progressBar.value = task.progress;
  Object.assign($("#report"), { hidden: !task.report, href: `report${KEY_QUERY}` });
}

function renderHint() {
  let hint = {
    camera: "Tap a ball to calibrate its colour. If a green circle is not on a ball, tap that too.",
    segmentation: "White pixels pass the colour test. Only round regions of them become balls.",
    likelihood: "The brighter a pixel is, the better its colour matches.",
  }[getViewName()];
  if (isIgnoreModeOn()) hint = "Drag a rectangle over the part of the image to ignore.";
  const isBusy = selection || (!$("#task").hidden && !isIgnoreModeOn());
  setText("#hint", isBusy || $("#settings").hidden ? "" : hint);
}

function renderSelection() {
  const { detected_name: detectedName, hue, circle } = selection;
  const names = state.uses_default_model ? [] : state.colors.map(([name]) => name);
  const isDetected = names.includes(detectedName);
  const title = isDetected ? `This is detected as “${detectedName}”.` : `This ball looks ${hue || "plain"}.`;
  setText("#selection-title", circle[2] ? title : "No ball's edge was found there. Tap its centre, or try anyway.");
  const createUpdateRow = (name) => createElement("div", { className: "row" },
    createButton(`Add this light to “${name}”`, () => startCalibration("add", name)),
    createButton(`Replace “${name}”`, () => startCalibration("replace", name)));
  const backgroundButton = createButton("Not this: it is no ball", () => startCalibration("background", detectedName));
  $("#detected-actions").replaceChildren(...(isDetected ? [createUpdateRow(detectedName), backgroundButton] : []));
  $("#other-colors div").replaceChildren(...names.filter((name) => name !== detectedName).map(createUpdateRow));
  Object.assign($("#other-colors"), { hidden: !$("#other-colors div").children.length, open: false });
  $("#name").value = names.includes(hue) ? "" : hue;
  $("#selection").hidden = false;
  $("#selection").scrollIntoView({ block: "nearest" });
}

// Tapping and dragging

function toNormalizedPosition({ clientX, clientY }) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((value) => Math.min(1, Math.max(0, value)));
}

// Returns the dragged box in normalized coordinates, or null while the drag is still a tap.
function getDragBox() {
  const [[x1, y1], [x2, y2]] = [drag.start, drag.current];
  const isLarge = Math.abs(x2 - x1) * canvas.clientWidth > MIN_DRAG_PX
    && Math.abs(y2 - y1) * canvas.clientHeight > MIN_DRAG_PX;
  return isLarge ? [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)] : null;
}

function setIgnoreMode(isOn) {
  $("#ignore").setAttribute("aria-pressed", isOn);
  canvas.classList.toggle("dragging", isOn);
  if (isOn) canvas.scrollIntoView({ block: "nearest" });
  clearSelection();
}

function clearSelection() {
  if (selection?.preview !== preview) selection?.preview.image.close();
  selection = undefined;
  $("#selection").hidden = true;
  renderHint();
  renderPreview();
}

async function selectBall(position) {
  if (getViewName() !== "camera") return $("#views [value=camera]").click();
  const newSelection = { preview: selection?.preview ?? preview };
  selection = newSelection;
  const response = await sendAction("select", { sequence: newSelection.preview.sequence, position });
  if (selection !== newSelection) return;
  if (!response) return clearSelection();
  Object.assign(selection, response);
  if (state.task?.stage !== "working") dismissedTaskNumber = state.task?.number ?? 0;
  renderSelection();
  renderState();
}

async function startCalibration(mode, name) {
  if (await sendAction("calibrate", { selection_id: selection.selection_id, mode, name })) clearSelection();
}

canvas.onpointerdown = (event) => {
  if (!preview || event.button) return;
  drag = { start: toNormalizedPosition(event), current: toNormalizedPosition(event) };
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  if (!drag) return;
  drag.current = toNormalizedPosition(event);
  renderPreview();
};
canvas.onpointercancel = () => {
  drag = undefined;
};
canvas.onpointerup = () => {
  if (!drag) return;
  const box = getDragBox();
  const position = drag.start;
  drag = undefined;
  if (box) {
    setIgnoreMode(false);
    sendAction("ignore", { box });
  } else if (!isIgnoreModeOn() && state.enabled && !connectionError) {
    selectBall(position);
  }
};

$("#selection").onsubmit = (event) => {
  event.preventDefault();
  startCalibration("new", $("#name").value);
};
$("#cancel").onclick = () => {
  setText("#error", "");
  clearSelection();
};
$("#ignore").onclick = () => setIgnoreMode(!isIgnoreModeOn());
$("#undo").onclick = () => sendAction("undo", { change_id: state.undo.change_id });
$("#pause").onchange = async ({ target }) => {
  if (!(await sendAction("enable", { enabled: !target.checked }))) renderState();
};
$("#views").onchange = () => {
  selectChannel(state.detector);
  clearSelection();
};
$("#detectors").onchange = ({ target }) => {
  previewTimeMs = -Infinity;
  selectChannel(target.value);
  clearSelection();
};
// A hidden tab disconnects, so that the detector encodes no previews for it.
document.onvisibilitychange = () => (document.hidden ? socket?.close() : connect());
setInterval(() => {
  connect();
  renderPreview();
}, 1000);
connect();
