// The gallery's card of one person, with a tile for each track and each label.

import { describeTrack, findApexIndex, findLabelError, getPersonName } from "./annotations.js";
import { createElement, formatTime } from "./dom.js";

/** `gallery` provides the classes, the selection and the edit operations. */
export function createPersonCard(person, tracks, gallery) {
  const checkbox = createElement("input", {
    type: "checkbox",
    className: "select-person",
    checked: gallery.selectedPersons.has(person),
    onchange: () => gallery.setSelected(person, checkbox.checked),
    onkeydown: ({ key }) => void (key === "Enter" && gallery.mergeSelectedPersons()),
  });
  const nameInput = createElement("input", {
    className: "person-name",
    ariaLabel: "Name",
    placeholder: "Name",
    autocomplete: "off",
    onchange: () => {
      gallery.renamePerson(person, nameInput.value);
      showName();
    },
  });
  nameInput.setAttribute("list", "person-names");
  const card = createElement(
    "div",
    { className: "person", role: "group" },
    createElement("header", {}, checkbox, nameInput),
    createElement(
      "div",
      { className: "tracks" },
      ...tracks.map((track) => createTrack(track, tracks.length > 1, gallery)),
    ),
  );
  function showName() {
    nameInput.value = person.name;
    card.ariaLabel = nameInput.title = getPersonName(person);
    checkbox.ariaLabel = `Select ${getPersonName(person)}`;
  }
  showName();
  return card;
}

const createButton = (text, onclick, className = "") =>
  createElement("button", { onclick, className }, text);

const createImage = ({ thumbnail }) => createElement("img", { src: thumbnail, alt: "" });

function createTrack(track, canSplit, gallery) {
  const { times_s } = track;
  const thumbnail = createButton(
    createImage(track.portrait),
    () => gallery.reviewLabel(track, null),
    "thumbnail",
  );
  thumbnail.ariaLabel = `Show ${describeTrack(track)}`;
  const fileName = describeTrack(track).split("/").at(-1);
  const details = createElement("div", {}, createElement("span", {}, fileName));
  details.title = describeTrack(track);
  const element = createElement(
    "div",
    { className: "track", role: "group", ariaLabel: describeTrack(track) },
    createElement("div", { className: "tile" }, thumbnail, details),
  );
  if (times_s) {
    const span = `${formatTime(times_s[0])} to ${formatTime(times_s.at(-1))}`;
    details.append(
      createElement("span", { className: "muted" }, span),
      createButton("Add a label", () => gallery.addLabel(track)),
    );
    element.append(...track.labels.map((label) => createRangeTile(track, label, gallery)));
  } else details.append(...createLabelControls(track, track.labels[0], gallery));
  if (canSplit) details.append(createButton("Split off", () => gallery.splitTrack(track)));
  return element;
}

function createLabelControls(track, label, gallery) {
  const select = createElement(
    "select",
    {
      ariaLabel: "Label",
      onchange: () => gallery.updateLabel(track, label, { className: select.value }),
    },
    ...gallery.classes.map((name) => new Option(name, name)),
  );
  const checkbox = createElement("input", {
    type: "checkbox",
    onchange: () => gallery.updateLabel(track, label, { isConfirmed: checkbox.checked }),
  });
  gallery.bindView(track, () => {
    select.value = label.className;
    checkbox.checked = Boolean(label.isConfirmed);
  });
  return [select, createElement("label", {}, checkbox, " Confirmed")];
}

function createRangeTile(track, label, gallery) {
  const [select, confirmation] = createLabelControls(track, label, gallery);
  const inputs = Object.entries({ start_s: "Start", end_s: "End" }).map(([name, title]) =>
    createElement("input", {
      type: "number",
      name,
      min: 0,
      step: "any",
      title: `${title} in seconds`,
      onchange: ({ target }) => gallery.updateLabel(track, label, { [name]: target.valueAsNumber }),
    }),
  );
  const thumbnail = createButton("", () => gallery.reviewLabel(track, label), "thumbnail");
  const image = createImage(label.face);
  const error = createElement("span", { className: "error", role: "alert" });
  const times = createElement("span", { className: "times" }, ...inputs);
  const tile = createElement(
    "div",
    { className: "tile range", role: "group" },
    thumbnail,
    createElement("div", {}, select, times, confirmation),
    error,
  );
  gallery.bindView(track, () => {
    for (const input of inputs) input.valueAsNumber = label[input.name];
    // Once the apex has moved, the thumbnail shows another frame than the labeled one.
    const content = findApexIndex(track, label) === label.face.index ? image : "Show";
    // Replacing an image under the pointer would cancel the click that committed the edit.
    if (content !== thumbnail.firstChild) thumbnail.replaceChildren(content);
    tile.ariaLabel = `${label.className} from ${label.start_s} s`;
    thumbnail.ariaLabel = `Show ${tile.ariaLabel}`;
    tile.style.setProperty("--color", gallery.colors.get(label.className) ?? null);
    error.textContent = findLabelError(track, label);
    error.hidden = !error.textContent;
  });
  return tile;
}
