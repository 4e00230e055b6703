// Unpacks the patches of report/patches.py, and draws one slice of them.
const [SHARED, MISSED, FALSE] = [1, 2, 4];
const [LOW, HIGH] = [[47, 155, 255], [255, 106, 26]];
const SIDES = [
  { inside: SHARED | MISSED, border: 8, colour: "#fff", width: 1.6 },
  { inside: SHARED | FALSE, border: 64, colour: "#ffe14d", width: 1 },
];

async function unpacked(patch, hasWideCells = false) {
  const file = new Blob([Uint8Array.from(atob(patch.data), (character) => character.charCodeAt(0))]);
  if (patch.form === "deflate") {
    const buffer = await new Response(file.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
    return { ...patch, cells: hasWideCells ? new Uint16Array(buffer) : new Uint8Array(buffer) };
  }
  const tiles = await createImageBitmap(file);
  const context = new OffscreenCanvas(tiles.width, tiles.height).getContext("2d", { willReadFrequently: true });
  context.drawImage(tiles, 0, 0);
  const [width, height, slices] = patch.shape;
  const across = tiles.width / width;
  const cells = new Uint8Array(width * height * slices);
  for (let z = 0; z < slices; z++) {
    const { data } = context.getImageData((z % across) * width, Math.floor(z / across) * height, width, height);
    for (let n = 0; n < width * height; n++) cells[z * width * height + n] = data[4 * n];
  }
  return { ...patch, cells };
}

// The patch where the plane cuts it, or null. `cell(u, v)` is 0 outside.
function cut(patch, plane, slice) {
  const depth = Math.floor((slice - patch.first[plane.normal]) / patch.steps[plane.normal]);
  if (depth < 0 || depth >= patch.shape[plane.normal]) return null;
  const strides = [1, patch.shape[0], patch.shape[0] * patch.shape[1]];
  const [width, height] = [patch.shape[plane.u], patch.shape[plane.v]];
  const [start, uStride, vStride] = [depth * strides[plane.normal], strides[plane.u], strides[plane.v]];
  const cell = (u, v) => (u < 0 || v < 0 || u >= width || v >= height ? 0 : patch.cells[start + u * uStride + v * vStride]);
  const toVoxels = new DOMMatrix([patch.steps[plane.u], 0, 0, patch.steps[plane.v], patch.first[plane.u], patch.first[plane.v]]);
  return { width, height, cell, toVoxels };
}

const grey = (level) => [level, level, level, 255];
const signed = (level) => [...(level < 128 ? LOW : HIGH), 2 * Math.abs(level - 128)];

// Later patches are finer, and replace what lies beneath them.
function paintImage(context, toScreen, patches, plane, slice, colourOf) {
  const palette = new Uint32Array(Uint8ClampedArray.from(Array.from({ length: 256 }, (_, level) => colourOf(level)).flat()).buffer);
  const whole = new OffscreenCanvas(context.canvas.width, context.canvas.height).getContext("2d");
  for (const patch of patches) {
    const section = cut(patch, plane, slice);
    if (!section) continue;
    const image = new ImageData(section.width, section.height);
    const pixels = new Uint32Array(image.data.buffer);
    for (let v = 0; v < section.height; v++) {
      for (let u = 0; u < section.width; u++) pixels[v * section.width + u] = palette[section.cell(u, v)];
    }
    const source = new OffscreenCanvas(section.width, section.height);
    source.getContext("2d").putImageData(image, 0, 0);
    const placement = toScreen.multiply(section.toVoxels);
    whole.setTransform(placement);
    whole.imageSmoothingEnabled = placement.a < 1 || (colourOf === grey && Math.max(...patch.steps) > 1);
    whole.clearRect(0, 0, section.width, section.height);
    whole.drawImage(source, 0, 0);
    if (patch === patches[0]) continue;
    whole.resetTransform();
    whole.setLineDash([4, 4]);
    whole.strokeStyle = "#a0aec0"; // so that nobody takes the finer patch's edge for anatomy
    whole.strokeRect(placement.e, placement.f, placement.a * section.width, placement.d * section.height);
  }
  context.drawImage(whole.canvas, 0, 0);
}

function paintMasks(context, toScreen, patch, plane, slice, hasScan, colourShift) {
  const section = cut(patch, plane, slice);
  if (!section) return;
  const { a: across, d: down, e: left, f: top } = toScreen.multiply(section.toVoxels);
  const least = 2 * devicePixelRatio; // an error stays visible however far the view is zoomed out
  const fill = (flag, colour) => {
    context.beginPath();
    for (let v = 0; v < section.height; v++) {
      for (let u = 0; u < section.width; u++) {
        const first = u;
        while (section.cell(u, v) & (flag << colourShift)) u++;
        if (u === first) continue;
        context.rect(left + first * across, top + v * down, Math.max((u - first) * across, least), Math.sign(down) * Math.max(Math.abs(down), least));
      }
    }
    context.fillStyle = colour;
    context.fill();
  };
  if (!hasScan) fill(SHARED, "#454d59");
  fill(MISSED, `rgb(${LOW} ${hasScan ? ", 0.7" : ""})`);
  fill(FALSE, `rgb(${HIGH} ${hasScan ? ", 0.7" : ""})`);
  const thinning = Math.min(1, across / (3 * devicePixelRatio)); // or the lines would hide small errors
  for (const side of SIDES) {
    const isInside = (u, v) => (section.cell(u, v) & side.inside) > 0;
    context.beginPath();
    for (let v = 0; v <= section.height; v++) {
      for (let u = 0; u <= section.width; u++) {
        const [x, y, here, code] = [left + u * across, top + v * down, isInside(u, v), section.cell(u, v)];
        if (here !== isInside(u - 1, v) || code & (side.border << plane.u)) {
          context.moveTo(x, y);
          context.lineTo(x, y + down);
        }
        if (here !== isInside(u, v - 1) || code & (side.border << plane.v)) {
          context.moveTo(x, y);
          context.lineTo(x + across, y);
        }
      }
    }
    context.strokeStyle = side.colour;
    context.lineWidth = side.width * thinning * devicePixelRatio;
    context.stroke();
  }
}

