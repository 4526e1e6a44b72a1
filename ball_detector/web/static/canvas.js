// Draws the preview with its detections, and the map of the ground.

const BALL_COLOR = "#50ff50";
const REJECTION_COLOR = "#ffa0ff";
const SELECTION_COLOR = "#7cc4ff";
const MUTED_COLOR = "#a2acb9";
const MAX_LABELED_BALLS = 6; // with more, only the target has a label
const LABEL_HEIGHT_PX = 18;

// Sizes a canvas so that one unit is one CSS pixel, which keeps text sharp.
function prepareCanvas(canvas, aspectRatio) {
  const width = canvas.clientWidth;
  const pixelRatio = Math.min(devicePixelRatio, 2);
  const bufferWidth = Math.round(width * pixelRatio);
  const bufferHeight = Math.round((width * pixelRatio) / aspectRatio);
  if (canvas.width !== bufferWidth || canvas.height !== bufferHeight) {
    canvas.width = bufferWidth;
    canvas.height = bufferHeight;
  }
  const context = canvas.getContext("2d");
  context.setTransform(pixelRatio, 0, 0, pixelRatio, 0, 0);
  context.font = "13px system-ui, sans-serif";
  return [context, width, width / aspectRatio];
}

function drawCircle(context, x, y, radius, color, lineWidth) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.lineWidth = lineWidth;
  context.strokeStyle = color;
  context.stroke();
}

// `selectedCircle` is in the camera's pixels, and `dragBox` is in normalized coordinates.
export function drawPreview(canvas, { image, size, balls, rejected }, selectedCircle, dragBox) {
  canvas.style.setProperty("--aspect", size[0] / size[1]);
  const [context, width, height] = prepareCanvas(canvas, size[0] / size[1]);
  const scale = width / size[0];
  const occupiedBoxes = [];
  const toCanvas = ([x, y, radius]) => [(x + 0.5) * scale, (y + 0.5) * scale, radius * scale + 3];
  const isUnoccupied = (a) => occupiedBoxes.every((b) => a[0] > b[2] || a[2] < b[0] || a[1] > b[3] || a[3] < b[1]);

  function drawLabel([x, y, radius], text, color) {
    const labelWidth = context.measureText(text).width + 8;
    const left = Math.max(0, Math.min(x - labelWidth / 2, width - labelWidth));
    for (const top of [y - radius - LABEL_HEIGHT_PX - 6, y + radius + 6]) {
      const box = [left, top, left + labelWidth, top + LABEL_HEIGHT_PX];
      if (top >= 0 && top + LABEL_HEIGHT_PX <= height && isUnoccupied(box)) {
        occupiedBoxes.push(box);
        context.fillStyle = "#000b";
        context.fillRect(left, top, labelWidth, LABEL_HEIGHT_PX);
        context.fillStyle = color;
        context.fillText(text, left + 4, top + 13);
        return;
      }
    }
  }

  context.drawImage(image, 0, 0, width, height);
  for (const rejection of rejected) drawCircle(context, ...toCanvas(rejection), REJECTION_COLOR, 1);
  for (const [x, y, radius] of balls.map(toCanvas)) {
    drawCircle(context, x, y, radius, BALL_COLOR, 2);
    occupiedBoxes.push([x - radius, y - radius, x + radius, y + radius]);
  }
  for (const ball of balls.slice(0, balls.length > MAX_LABELED_BALLS ? 1 : MAX_LABELED_BALLS)) {
    const isTarget = ball === balls[0] && balls.length > 1;
    drawLabel(toCanvas(ball), isTarget ? `${ball[3]}, target` : ball[3], BALL_COLOR);
  }
  for (const rejection of rejected.slice(0, width / 80)) {
    drawLabel(toCanvas(rejection), rejection[3], REJECTION_COLOR);
  }
  if (selectedCircle) {
    const [x, y, radius] = toCanvas(selectedCircle);
    drawCircle(context, x, y, radius + 6, "#000", 6);
    drawCircle(context, x, y, radius + 6, SELECTION_COLOR, 3);
  }
  if (dragBox) {
    const [left, top, right, bottom] = dragBox;
    context.fillStyle = "#7cc4ff66";
    context.fillRect(left * width, top * height, (right - left) * width, (bottom - top) * height);
  }
}

let mapRangeM = 1; // it shrinks slowly, so that the map's scale is stable

// `colors` maps each colour's name to its #rrggbb.
export function drawGroundMap(canvas, { balls, ground }, colors) {
  const [context, width, height] = prepareCanvas(canvas, 5 / 3);
  const requiredRangesM = ground.map(([, forward, left]) => 1.15 * Math.max(forward, 1.4 * Math.abs(left)));
  mapRangeM = Math.max(1, 0.995 * mapRangeM, ...requiredRangesM);
  const gridStepM = [0.25, 0.5, 1, 2, 5, 10, 20, 50].find((stepM) => mapRangeM / stepM <= 4) ?? 100;
  const originX = width / 2;
  const originY = height - 22;
  const pixelsPerM = (height - 30) / mapRangeM;
  context.clearRect(0, 0, width, height);
  context.fillStyle = MUTED_COLOR;
  for (let rangeM = gridStepM; rangeM <= mapRangeM; rangeM += gridStepM) {
    drawCircle(context, originX, originY, rangeM * pixelsPerM, "#3a424d", 1);
    context.fillText(`${rangeM} m`, originX + 4, originY - rangeM * pixelsPerM + 14);
  }
  context.fillText("▲ camera", originX - 5, originY + 12);
  const namesById = new Map(balls.map(([, , , name, id]) => [id, name]));
  for (const [id, forward, left] of ground) {
    const color = colors.get(namesById.get(id)) ?? MUTED_COLOR;
    drawCircle(context, originX - left * pixelsPerM, originY - forward * pixelsPerM, 3.5, color, 7);
  }
}
