// What a pane draws over its image: outlines, corrections, the crosshair, the ruler, the brush, and its labels.

const COLOURS = { "": "#ff9d2e", accepted: "#46d18a", edited: "#46d18a", rejected: "#ff6b6b" };
const CROSSHAIR_GAP = 26;
const RING_BELOW = 14; // a nodule of fewer pixels gets a ring, so that it can be seen
const decoded = new WeakMap();

export function holds(mask, voxel) {
  if (voxel.some((at, axis) => at < mask.start[axis] || at >= mask.stop[axis])) return false;
  if (!decoded.has(mask)) decoded.set(mask, atob(mask.bits));
  const [x, y, z] = voxel.map((at, axis) => at - mask.start[axis]);
  const bit = (z * (mask.stop[1] - mask.start[1]) + y) * (mask.stop[0] - mask.start[0]) + x;
  return Boolean(decoded.get(mask).charCodeAt(bit >> 3) & (128 >> (bit & 7)));
}

export function drawOverlays(context, pane) {
  context.font = "12px system-ui, sans-serif";
  if (pane.shown === undefined) {
    const [x, y] = [pane.canvas.clientWidth / 2, pane.canvas.clientHeight / 2];
    return label(context, pane.failure || "Reading the scan…", x, y, "center");
  }
  if (pane.view.showsOutlines) {
    for (const finding of pane.view.findings) drawFinding(context, pane, finding);
    drawCrosshair(context, pane);
  }
  drawTool(context, pane);
  drawLabels(context, pane);
}

function drawFinding(context, pane, finding) {
  const [isSelected, isPrior] = [finding.number === pane.view.selected, pane.id === "prior"];
  const mask = isPrior ? finding.growth?.mask : finding.mask;
  if (!mask || (finding.review === "rejected" && !isSelected)) return;
  const colour = COLOURS[finding.review];
  if (pane.shown >= mask.start[pane.axis] && pane.shown < mask.stop[pane.axis]) {
    stroke(context, colour, isSelected ? 1.8 : 1.2, edgesOf(mask, pane));
    const [[left, one], [right, other]] = [mask.start, mask.stop].map((end) =>
      pane.toScreen(end.map((at) => at - 0.5))
    );
    const isSmall = right - left < RING_BELOW;
    if (isSmall) ring(context, colour, (left + right) / 2, (one + other) / 2, RING_BELOW);
    label(context, finding.number, right + (isSmall ? RING_BELOW : 4), Math.min(one, other) - 4, "left", colour);
  }
  for (const side of isSelected && !isPrior ? ["include", "exclude"] : []) {
    for (const voxel of finding[side].filter((each) => Math.round(each[pane.axis]) === pane.shown)) {
      const [x, y] = pane.toScreen(voxel);
      const across = [[x - 4, y], [x + 4, y]];
      stroke(context, "#4da3ff", 2, side === "include" ? [across, [[x, y - 4], [x, y + 4]]] : [across]);
    }
  }
}

/** The faces between a mask's voxels and the others, as lines on the screen. */
function edgesOf(mask, pane) {
  const at = (u, v) => Object.assign([], { [pane.u]: u, [pane.v]: v, [pane.axis]: pane.shown });
  const [[left, top], [right, down], lines] = [pane.toScreen(at(-0.5, -0.5)), pane.steps, []];
  const corner = (u, v) => [left + u * right, top + v * down];
  for (let v = mask.start[pane.v]; v <= mask.stop[pane.v]; v++) {
    for (let u = mask.start[pane.u]; u <= mask.stop[pane.u]; u++) {
      const isIn = holds(mask, at(u, v));
      if (isIn !== holds(mask, at(u - 1, v))) lines.push([corner(u, v), corner(u, v + 1)]);
      if (isIn !== holds(mask, at(u, v - 1))) lines.push([corner(u, v), corner(u + 1, v)]);
    }
  }
  return lines;
}

function drawCrosshair(context, pane) {
  const [x, y] = pane.toScreen(pane.cursor);
  const arms = [[1, 0], [-1, 0], [0, 1], [0, -1]];
  stroke(context, "#4da3ff70", 1, arms.map(([u, v]) => [CROSSHAIR_GAP, 1e5].map((far) => [x + u * far, y + v * far])));
}

function drawTool(context, pane) {
  const { ruler, path, pointer, tool, brush } = pane.view;
  if (ruler?.pane === pane && ruler.ends[0][pane.axis] === pane.shown) {
    const ends = ruler.ends.map((end) => pane.toScreen(end));
    stroke(context, "#ffe14d", 1.5, [ends]);
    label(context, `${ruler.mm.toFixed(1)} mm`, ends[1][0] + 8, ends[1][1] - 10, "left", "#ffe14d");
  }
  if (path?.pane === pane) {
    const points = path.voxels.map((voxel) => pane.toScreen(voxel));
    stroke(context, tool === "erase" ? "#ff6b6b70" : "#46d18a70", 2 * brush * pane.scale, [[points[0], ...points]]);
  }
  if (pointer?.pane === pane && ["paint", "erase"].includes(tool)) {
    ring(context, "#fff", ...pane.toScreen(pointer.voxel), brush * pane.scale);
  }
}

function drawLabels(context, pane) {
  const { canvas: { clientWidth: width, clientHeight: height }, scan, view } = pane;
  const [left, right] = scan.letters[pane.u];
  const [top, bottom] = pane.down > 0 ? scan.letters[pane.v] : scan.letters[pane.v].toReversed();
  label(context, left, 8, height / 2, "left");
  label(context, right, width - 8, height / 2, "right");
  label(context, top, width / 2, 14, "center");
  label(context, bottom, width / 2, height - 14, "center");
  pane.canvas.dataset.letters = [left, right, top, bottom].join(" ");
  const place = pane.axis === 2 ? `slice ${scan.slices[pane.shown]}` : `${pane.shown + 1} of ${scan.size[pane.axis]}`;
  const apart = pane.id === "prior" && !view.placed ? " · not aligned" : "";
  label(context, `${pane.title} · ${place}${apart}`, 8, 14, "left");
  const slab = view.slab ? `MIP ${view.slab} mm · ` : "";
  if (pane.id === "axial") label(context, `${slab}W ${view.width} L ${view.level}`, 8, height - 14, "left");
  const mm = [100, 50, 20, 10, 5, 2, 1].find((each) => each * pane.scale < 110) ?? 1;
  const bar = [[[width - 8, height - 9], [width - 8 - mm * pane.scale, height - 9]]];
  stroke(context, "#000a", 5, bar);
  stroke(context, "#dfe6ee", 2, bar);
  label(context, `${mm} mm`, width - 10, height - 23, "right");
}

function stroke(context, colour, width, lines) {
  Object.assign(context, { strokeStyle: colour, lineWidth: width, lineCap: "round", lineJoin: "round" });
  context.beginPath();
  for (const [first, ...rest] of lines) {
    context.moveTo(...first);
    for (const point of rest) context.lineTo(...point);
  }
  context.stroke();
}

function ring(context, colour, x, y, radius) {
  Object.assign(context, { strokeStyle: colour, lineWidth: 1 });
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.stroke();
}

function label(context, text, x, y, textAlign, colour = "#dfe6ee") {
  Object.assign(context, { textAlign, textBaseline: "middle", fillStyle: "#000a" });
  const { width } = context.measureText(text);
  context.beginPath();
  context.roundRect(x - width * { left: 0, center: 0.5, right: 1 }[textAlign] - 4, y - 9, width + 8, 17, 3);
  context.fill();
  context.fillStyle = colour;
  context.fillText(text, x, y);
}
