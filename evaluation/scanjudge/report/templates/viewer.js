// The case viewer. Its axes 0, 1 and 2 run towards the left, the back and the head, if the file says where those are.
const PLANES = [
  { name: "axial", u: 0, v: 1, normal: 2, edges: "RLAP" },
  { name: "coronal", u: 0, v: 2, normal: 1, edges: "RLSI" },
  { name: "sagittal", u: 1, v: 2, normal: 0, edges: "APSI" },
];
const LEAST_VOXELS_ACROSS = 48;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

class Viewer {
  constructor(card) {
    this.find = (selector) => card.querySelector(selector);
    this.rows = [...card.querySelectorAll("tbody tr")];
    this.stage = this.find(".stage");
    this.panes = [...card.querySelectorAll("figure")].map((figure, n) => {
      const [canvas, slider, caption] = figure.children;
      return { figure, canvas, slider, caption, plane: PLANES[n] };
    });
    for (const row of this.rows) {
      row.addEventListener("click", () => this.open(row).then(() => this.stage.scrollIntoView({ block: "nearest" })));
    }
    this.find(".layer").addEventListener("change", (event) => this.show(event.target.selectedIndex));
    this.find(".mark").addEventListener("change", (event) => this.jump(event.target.selectedIndex));
    this.find(".next").addEventListener("click", () => this.jump(this.markNumber + 1));
    this.find(".in").addEventListener("click", () => this.zoom(2 / 3));
    this.find(".out").addEventListener("click", () => this.zoom(3 / 2));
    this.find(".overlay").addEventListener("change", () => this.draw());
    this.panes.forEach((pane) => this.listen(pane));
    addEventListener("resize", () => this.layer && this.draw());
    this.open(this.rows[0]);
  }

  listen(pane) {
    const { canvas, slider, plane } = pane;
    const step = (by) => this.move({ [plane.normal]: this.at[plane.normal] + by });
    const keys = {
      ArrowUp: () => step(1), ArrowRight: () => step(1), ArrowDown: () => step(-1), ArrowLeft: () => step(-1),
      PageUp: () => step(10), PageDown: () => step(-10),
      n: () => this.jump(this.markNumber + 1), p: () => this.jump(this.markNumber - 1),
      "+": () => this.zoom(2 / 3), "=": () => this.zoom(2 / 3), "-": () => this.zoom(3 / 2),
    };
    canvas.addEventListener("keydown", (event) => {
      const action = keys[event.key] ?? keys[event.key.toLowerCase()];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    });
    canvas.addEventListener("wheel", (event) => {
      if (document.activeElement !== canvas || event.ctrlKey) return;
      event.preventDefault();
      step(-Math.sign(event.deltaY));
    }, { passive: false });
    canvas.addEventListener("click", (event) => {
      const scale = canvas.width / canvas.clientWidth;
      const voxel = this.toScreen(pane).inverse().transformPoint({ x: event.offsetX * scale, y: event.offsetY * scale });
      this.move({ [plane.u]: Math.floor(voxel.x), [plane.v]: Math.floor(voxel.y) });
    });
    slider.addEventListener("input", () => this.move({ [plane.normal]: slider.valueAsNumber }));
  }

  async open(row) {
    this.rows.forEach((other) => other.setAttribute("aria-current", other === row));
    const packed = JSON.parse(row.querySelector("script").textContent);
    const isCurrent = this.begin();
    const images = {};
    for (const [name, patches] of Object.entries(packed.images)) images[name] = await Promise.all(patches.map((patch) => unpacked(patch)));
    if (!isCurrent()) return;
    Object.assign(this, { space: packed.space, layers: packed.layers, images, layer: null });
    this.find("h4").textContent = row.querySelector("button").textContent;
    this.find(".about").textContent = packed.notes.join(" ");
    this.find(".layer").replaceChildren(...packed.layers.map((layer) => new Option(layer.name)));
    this.find(".layer").parentNode.hidden = !packed.layers[0].name;
    await this.show(0);
  }

  // Marks the start of some unpacking. The result tells whether the reader has chosen nothing else since.
  begin() {
    const token = (this.latest = {});
    this.stage.setAttribute("aria-busy", true);
    return () => this.latest === token;
  }

  async show(number) {
    const isCurrent = this.begin();
    const layer = this.layers[number];
    const codes = layer.codes && (await unpacked(layer.codes, layer.has_wide_cells));
    if (!isCurrent()) return;
    const staysInPlace = this.layer && !codes;
    Object.assign(this, { layer, codes });
    this.stage.hidden = false;
    this.find(".summary").textContent = layer.summary;
    this.find(".of-masks").hidden = !codes;
    this.find(".of-difference").hidden = !layer.difference;
    if (staysInPlace) this.draw();
    else this.frame();
    this.stage.setAttribute("aria-busy", false);
  }

  // Frames both masks with some room, and goes to the first mark.
  frame() {
    const { shape, spacing } = this.space;
    const box = this.codes ?? { first: [0, 0, 0], steps: [1, 1, 1], shape };
    const spanned = [0, 1, 2].filter((axis) => shape[axis] > 1);
    const sizes = box.shape.map((cells, axis) => cells * box.steps[axis]);
    const longest = (voxels) => Math.max(...spanned.map((axis) => voxels[axis] * spacing[axis]));
    this.finest = Math.min(...spanned.map((axis) => spacing[axis]));
    this.widest = 1.2 * longest(shape);
    this.field = Math.min(Math.max(1.4 * longest(sizes), LEAST_VOXELS_ACROSS * this.finest, this.widest / 4), this.widest);
    this.centre = sizes.map((size, axis) => box.first[axis] + size / 2);
    this.at = this.centre.map(Math.floor);
    for (const { figure, slider, plane } of this.panes) {
      figure.hidden = spanned.length > 1 ? !spanned.includes(plane.u) || !spanned.includes(plane.v) : plane.normal !== 2;
      slider.hidden = shape[plane.normal] === 1;
      slider.max = shape[plane.normal] - 1;
    }
    this.find(".mark").replaceChildren(...this.layer.marks.map(([text], n) => new Option(`${n + 1}. ${text}`)));
    this.find(".mark").parentNode.hidden = this.find(".next").hidden = !this.layer.marks.length;
    this.jump(0);
  }

  jump(number) {
    const { marks } = this.layer;
    this.markNumber = this.find(".mark").selectedIndex = marks.length && (number + marks.length) % marks.length;
    this.move({ ...marks[this.markNumber]?.[1] });
  }

  // The picture follows once the cross nears its edge.
  move(places) {
    const { shape, spacing } = this.space;
    for (const [axis, place] of Object.entries(places)) {
      this.at[axis] = clamp(place, 0, shape[axis] - 1);
      if (Math.abs(this.at[axis] + 0.5 - this.centre[axis]) * spacing[axis] > 0.42 * this.field) this.centre[axis] = this.at[axis] + 0.5;
    }
    this.draw();
  }

  zoom(factor) {
    this.field = clamp(this.field * factor, Math.min(12 * this.finest, this.widest), this.widest);
    this.centre = this.at.map((place) => place + 0.5);
    this.draw();
  }

  // From voxels to the canvas's pixels. Little beyond the image is shown, and an image that fits is centred.
  toScreen({ canvas, plane }) {
    const { shape, spacing, is_oriented } = this.space;
    const middle = (axis) => {
      const half = Math.min((0.42 * this.field) / spacing[axis], shape[axis] / 2);
      return clamp(this.centre[axis], half, shape[axis] - half);
    };
    const scale = canvas.width / this.field;
    const upright = is_oriented && plane.v === 2 ? -1 : 1;
    return new DOMMatrix()
      .translate(canvas.width / 2, canvas.height / 2)
      .scale(scale * spacing[plane.u], upright * scale * spacing[plane.v])
      .translate(-middle(plane.u), -middle(plane.v));
  }

  draw() {
    const { shape, order, grid, is_oriented } = this.space;
    const index = [];
    order.axes.forEach((axis, n) => (index[axis] = order.flips[n] ? shape[n] - 1 - this.at[n] : this.at[n]));
    this.find("output").textContent = `The cross is at ${grid.ndim === 2 ? "pixel" : "voxel"} (${index.slice(0, grid.ndim).join(", ")}).`;
    for (const pane of this.panes.filter(({ figure }) => !figure.hidden)) {
      const { canvas, slider, caption, plane } = pane;
      const [slice, axis] = [this.at[plane.normal], order.axes[plane.normal]];
      const name = is_oriented ? plane.name : `plane ${"ijk"[plane.u]}${"ijk"[plane.v]}`;
      caption.textContent = slider.hidden ? "" : `${name}, slice ${"ijk"[axis]} = ${index[axis]} of 0 to ${slider.max}`;
      canvas.setAttribute("aria-label", name);
      slider.setAttribute("aria-label", `${name} slice`);
      slider.value = slice;
      canvas.width = canvas.height = Math.max(Math.round(canvas.clientWidth * devicePixelRatio), 1);
      const [context, toScreen] = [canvas.getContext("2d"), this.toScreen(pane)];
      const [scan, difference] = [this.images[this.layer.grey], this.images[this.layer.difference]];
      context.fillStyle = "#000";
      context.fillRect(0, 0, canvas.width, canvas.height);
      if (scan) paintImage(context, toScreen, scan, plane, slice, grey);
      if (this.find(".overlay").checked) {
        if (difference) {
          context.fillStyle = "rgb(0, 0, 0, 0.55)"; // so that faint colours show on bright tissue
          context.fillRect(0, 0, canvas.width, canvas.height);
          paintImage(context, toScreen, difference, plane, slice, signed);
        }
        if (this.codes) paintMasks(context, toScreen, this.codes, plane, slice, Boolean(scan), this.layer.colour_shift);
      }
      this.annotate(context, toScreen, plane);
    }
  }

  // The cross, which leaves its voxel free; the sides of the patient; and a scale.
  annotate(context, toScreen, plane) {
    const side = context.canvas.width / devicePixelRatio;
    const cross = toScreen.transformPoint({ x: this.at[plane.u] + 0.5, y: this.at[plane.v] + 0.5 });
    const [x, y] = [cross.x / devicePixelRatio, cross.y / devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { fillStyle: "#3dff8b", strokeStyle: "#000", lineWidth: 2, shadowColor: "#000", shadowBlur: 2, font: "600 12px sans-serif", textBaseline: "middle" });
    for (const offset of [-22, 10]) {
      for (const arm of [[x + offset, y - 1, 12, 2], [x - 1, y + offset, 2, 12]]) {
        context.strokeRect(...arm);
        context.fillRect(...arm);
      }
    }
    context.fillStyle = "#fff";
    const power = 10 ** Math.floor(Math.log10(this.field / 4));
    const length = Number((power * [5, 2, 1].find((factor) => factor * power <= this.field / 4)).toPrecision(1));
    context.fillRect(10, side - 10, (length / this.field) * side, 2);
    context.fillText(`${length} ${this.space.has_spacing ? "mm" : "px"}`, 10, side - 19);
    if (!this.space.is_oriented) return;
    context.textAlign = "center";
    const places = [[10, side / 2], [side - 10, side / 2], [side / 2, 11], [side / 2, side - 10]];
    places.forEach((place, n) => context.fillText(plane.edges[n], ...place));
  }
}

for (const card of document.querySelectorAll(".viewer")) if (card.querySelector(".stage")) card.viewer = new Viewer(card);
