// The image or video player, with the current frame's overlay and score cards.

import { createCard, formatLabel } from "./cards.js";
import { getById, createElement } from "./dom.js";
import { createGeometryPaths, hasPose } from "./geometry.js";

const MAX_CARD_COUNT = 50;

export class Stage {
  constructor(outputs) {
    this.outputs = outputs;
    getById("pose-legend").hidden = !hasPose(outputs);
    getById("card-options").hidden = !outputs.entries.some(({ name }) => name === "action_units");
    getById("all-units").onchange = () => this.frame && this.#drawCards();
    new ResizeObserver(() => this.frame && this.#drawOverlay()).observe(getById("stage"));
  }

  /** `media` is null if the browser cannot decode it. `size` is the coordinate space of the boxes. */
  showMedia(media, size) {
    this.size = size;
    getById("stage").style.setProperty("--aspect-ratio", size[0] / size[1]);
    getById("media").replaceChildren(...(media ? [media] : []));
    getById("result").hidden = false;
  }

  clearMedia() {
    this.frame = null;
    getById("result").hidden = true;
    for (const id of ["media", "geometry", "boxes", "faces"]) getById(id).replaceChildren();
  }

  showFrame(frame) {
    if (frame === this.frame) return;
    this.frame = frame;
    this.#drawOverlay();
    this.#drawCards();
  }

  #drawCards() {
    const { faces } = this.frame;
    const showAllUnits = getById("all-units").checked;
    const cards = faces
      .slice(0, MAX_CARD_COUNT)
      .map((face) => createCard(face, this.outputs, showAllUnits));
    if (faces.length > MAX_CARD_COUNT) {
      cards.push(createElement("p", {}, `The table has ${faces.length - MAX_CARD_COUNT} more.`));
    }
    getById("faces").replaceChildren(
      ...(cards.length ? cards : [createElement("p", {}, "No face here.")]),
    );
  }

  #drawOverlay() {
    const { faces } = this.frame;
    // Larger faces have the first choice of label positions.
    const facesBySize = faces.toSorted((a, b) => b.width * b.height - a.width * a.height);
    const scale = getById("stage").clientWidth / this.size[0];
    getById("geometry").setAttribute("viewBox", `0 0 ${this.size.join(" ")}`);
    getById("geometry").replaceChildren(
      ...faces.flatMap((face) => createGeometryPaths(face, this.outputs, scale)),
    );
    const labelGroups = facesBySize.map((face) => this.#createLabels(face, faces.length > 2));
    getById("boxes").replaceChildren(
      ...faces.map((face) => this.#createBox(face)),
      ...labelGroups.flat(),
    );
    this.#positionLabels(facesBySize, labelGroups);
  }

  #createBox(face) {
    const [width, height] = this.size;
    return createElement("div", {
      className: "box",
      style: {
        "--color": this.outputs.colors.get(face.expression),
        left: `${(100 * face.x) / width}%`,
        top: `${(100 * face.y) / height}%`,
        width: `${(100 * face.width) / width}%`,
        height: `${(100 * face.height) / height}%`,
      },
    });
  }

  /** Returns the versions of a face's label, from the longest to the shortest. */
  #createLabels(face, isCrowded) {
    const texts = [`#${face.track} ${face.expression}`, face.expression, `#${face.track}`];
    const style = { "--color": this.outputs.colors.get(face.expression) };
    return [...(isCrowded ? [] : [formatLabel(face)]), ...texts].map((text) =>
      createElement("span", { className: "label", style }, text),
    );
  }

  /** Keeps each face's longest label that has a free position at its box, and removes the rest. */
  #positionLabels(faces, labelGroups) {
    const stage = getById("stage").getBoundingClientRect();
    const scale = stage.width / this.size[0];
    // All sizes are read before any write, so that the browser computes the layout once.
    const sizes = new Map(
      labelGroups.flat().map((label) => [label, label.getBoundingClientRect()]),
    );
    const boxes = faces.map(
      ({ x, y, width, height }) => new DOMRect(x * scale, y * scale, width * scale, height * scale),
    );
    const occupied = [];
    labelGroups.forEach((labels, index) => {
      const otherBoxes = boxes.toSpliced(index, 1);
      // The expression matters more than an uncovered neighbor, so the number alone comes last.
      const attempts = [
        ...[otherBoxes, []].flatMap((obstacles) =>
          labels.slice(0, -1).map((label) => [label, obstacles]),
        ),
        [labels.at(-1), []],
      ];
      labels.forEach((label) => label.remove());
      for (const [label, obstacles] of attempts) {
        const bounds = listLabelBounds(boxes[index], sizes.get(label), stage).find(
          (candidate) =>
            ![occupied, obstacles].some((list) =>
              list.some((other) => hasOverlap(candidate, other)),
            ),
        );
        if (!bounds) continue;
        Object.assign(label.style, { left: `${bounds.x}px`, top: `${bounds.y}px` });
        getById("boxes").append(label);
        occupied.push(bounds);
        break;
      }
    });
  }
}

/** Returns positions above, below, beside and inside `box`, moved into the stage. */
function listLabelBounds(box, { width, height }, stage) {
  const clamp = (value, maximum) => Math.max(0, Math.min(value, maximum));
  // A label that does not fit above its box covers less of the face below it.
  const tops = box.top < height ? [box.bottom] : [box.top - height, box.bottom];
  return [
    ...tops.flatMap((top) => [box.left, box.right - width].map((left) => [left, top])),
    ...[box.right, box.left - width, box.left].map((left) => [left, box.top]),
    [box.left, box.bottom - height],
  ].map(
    ([left, top]) =>
      new DOMRect(
        clamp(left, stage.width - width),
        clamp(top, stage.height - height),
        width,
        height,
      ),
  );
}

const hasOverlap = (a, b) =>
  a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
