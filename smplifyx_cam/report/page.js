// The summary, the list of people, and the review. Users' text is only ever set as text.

const byId = (id) => document.getElementById(id);
const detail = byId("detail");
const STORE = `smplifyx-cam rejected ${DATA.fitsId}`;
const START_ORBIT = { turn: 1.1, pitch: 0.2, distance: 4.8 };
const ORDERS = {
  worst: (a, b) => (a.status !== "ok") - (b.status !== "ok") || a.quality - b.quality,
  best: (a, b) => b.quality - a.quality,
  input: (a, b) => a.row - b.row,
};
const state = { listed: [], current: null, view: 0, whole: false, orbit: { ...START_ORBIT }, bodies: [] };
const rejected = new Set(remembered() ?? DATA.rejected.map((key) => JSON.stringify(key)));

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const tableRows = (rows) => rows.map((row) => element("tr", "", ...row.map((cell) => element("td", "", cell))));
const keyOf = ({ views: [{ image, frame }], id }) => JSON.stringify([image, frame, id]);
const firstSeen = ({ views }) => Math.max(0, views.findIndex(({ keypoints }) => keypoints.some((point) => point[2])));
const nameOf = ({ image, frame }) => [image, frame ? `frame ${frame}` : ""].filter(Boolean).join(", ");
const statusName = (status) => (status === "ok" ? "fitted" : status.replaceAll("_", " "));
const verdict = ({ status, quality }) => (status === "ok" ? `Quality ${quality.toFixed(2)}` : statusName(status));

// A review survives a reload, unless the list that the report was written with has changed since.
function remembered() {
  try {
    const stored = JSON.parse(localStorage.getItem(STORE));
    return stored?.since === JSON.stringify(DATA.rejected) ? stored.keys : null;
  } catch {
    return null;
  }
}

function remember() {
  try {
    localStorage.setItem(STORE, JSON.stringify({ since: JSON.stringify(DATA.rejected), keys: [...rejected] }));
  } catch {
    byId("saved").textContent = "This browser keeps nothing between visits, so save the list before leaving.";
  }
}

function chart({ title, unit, span: [low, high], counts, median }) {
  const edge = (bin) => `${+(low + ((high - low) * bin) / counts.length).toFixed(2)}${unit}`;
  const bars = counts.map((count, bin) => {
    const bar = element("div");
    bar.style.height = count ? `${Math.max(3, (100 * count) / Math.max(...counts))}%` : "0";
    bar.title = `${edge(bin)} to ${edge(bin + 1)}: ${count.toLocaleString("en")}`;
    return bar;
  });
  const axis = [0, counts.length / 2, counts.length].map((bin) => element("span", "", edge(bin)));
  return element("figure", "", element("h3", "", title), element("p", "hint", `median ${median}${unit}`),
    element("div", "bars", ...bars), element("div", "axis hint", ...axis));
}

function showSummary() {
  document.title = `${DATA.title}: smplifyx-cam report`;
  byId("title").textContent = DATA.title;
  byId("headline").textContent = `${DATA.headline} · smplifyx-cam ${DATA.run}`;
  byId("notes").append(...DATA.notes.map((note) => element("li", "", note)));
  byId("charts").append(...DATA.histograms.map(chart));
  byId("sampling").textContent = DATA.sampling;
  const failures = byId("failures"), tables = Object.entries(DATA.tables);
  const rest = DATA.failureCount > DATA.failures.length ? `, the first ${DATA.failures.length}; see run.json` : "";
  failures.hidden = !DATA.failureCount;
  failures.firstChild.textContent = `Failures (${DATA.failureCount.toLocaleString("en")})${rest}`;
  failures.lastChild.append(...tableRows(DATA.failures));
  byId("record").hidden = !tables.length;
  byId("record").lastChild.append(...tables.map(([heading, rows]) =>
    element("section", "", element("h3", "", heading), element("table", "", ...tableRows(rows)))));
  for (const status of new Set(DATA.people.map((person) => person.status))) {
    byId("status").append(new Option(`Status: ${statusName(status)}`, status));
  }
}

// Thumbnails are drawn as they come into view, one a task, so that the page stays quick to answer.
const personOf = new Map();
const waiting = new Set();
let drawing = false;
const watcher = new IntersectionObserver(async (entries) => {
  for (const { target, isIntersecting } of entries) isIntersecting ? waiting.add(target) : waiting.delete(target);
  if (drawing) return;
  drawing = true;
  for (const card of waiting) {
    const person = personOf.get(card), view = person.views[firstSeen(person)], photo = await photoOf(view.photo);
    await new Promise((resolve) => setTimeout(resolve));
    if (!waiting.delete(card) || !card.isConnected) continue;
    watcher.unobserve(card);
    const panel = drawPhoto(card.firstChild, view, photo, false);
    if (person.mesh) drawOverlay(panel, view, [{ mesh: meshOf(person), colour: person.colour }]);
    drawKeypoints(panel, view);
    card.classList.add("drawn");
  }
  drawing = false;
}, { rootMargin: "300px" });

function makeCard(person) {
  const name = nameOf(person.views[0]);
  person.card = element("button", "card", element("canvas"), element("b", "", verdict(person)),
    element("span", "hint", name || `row ${person.row}`), element("span", "hint", `person ${person.id}`));
  person.card.title = name;
  person.card.onclick = () => open(person);
  person.card.onfocus = () => detail.open || (state.current = person);
  personOf.set(person.card, person);
  watcher.observe(person.card);
}

function list() {
  const status = byId("status").value, search = byId("search").value.toLowerCase();
  const least = byId("least").valueAsNumber, most = byId("most").valueAsNumber;
  const review = (person) => (rejected.has(keyOf(person)) ? "rejected" : person.status === "ok" && "kept");
  state.listed = DATA.people.filter((person) =>
    (!status || status === person.status || status === review(person)) &&
    !(person.quality < least || person.quality > most) &&
    person.views.some((view) => view.image.toLowerCase().includes(search)));
  state.listed.sort(ORDERS[byId("sort").value]);
  if (!state.listed.includes(state.current)) state.current = null;
  byId("cards").replaceChildren(...state.listed.map((person) => person.card));
  byId("count").textContent = `${state.listed.length} of ${DATA.people.length} listed`;
}

function showRejections() {
  for (const person of DATA.people) person.card.classList.toggle("rejected", rejected.has(keyOf(person)));
  const isRejected = Boolean(state.current && rejected.has(keyOf(state.current)));
  detail.classList.toggle("rejected", isRejected);
  byId("reject").firstChild.textContent = isRejected ? "Rejected: restore" : "Reject";
  byId("save").textContent = `Save ${rejected.size} rejected`;
}

function toggleRejection() {
  if (state.current?.status !== "ok") return;
  if (!rejected.delete(keyOf(state.current))) rejected.add(keyOf(state.current));
  remember();
  showRejections();
}

function save() {
  const entries = [...rejected].map((key) => JSON.parse(key)).map(([image, frame, id]) =>
    `    {"image": ${JSON.stringify(image)}, "frame": ${frame}, "person_id": ${id}}`);
  const text = `{\n  "fits_id": "${DATA.fitsId}",\n  "rejected": [\n${entries.join(",\n")}\n  ]\n}\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  Object.assign(element("a"), { href, download: "rejected.json" }).click();
  byId("saved").textContent =
    "Put rejected.json beside this report, or name it with --rejected, and export leaves those fits out.";
}

async function showDetail() {
  const person = state.current, view = person.views[state.view], [vfov, pitch, roll] = view.angles;
  const place = state.listed.indexOf(person);
  byId("name").textContent = [nameOf(view), `person ${person.id}`].filter(Boolean).join(", ");
  byId("facts").textContent = [
    `${place + 1} of ${state.listed.length}`, verdict(person), `row ${person.row}`,
    `camera (${view.source}): field of view ${vfov}°, pitch ${pitch}°, roll ${roll}°`,
    person.mesh && !person.floorSeen && "no floor was found, so it is drawn under the body",
  ].filter(Boolean).join(" · ");
  byId("whole").firstChild.textContent = state.whole ? "Person only" : "Whole photo";
  byId("view").firstChild.textContent = `View ${state.view + 1} of ${person.views.length}`;
  byId("view").hidden = person.views.length < 2;
  byId("reject").hidden = person.status !== "ok";
  showRejections();
  state.bodies = bodiesAround(person);
  turn(0, 0);

  const photo = await photoOf(view.photo);
  if (view !== state.current?.views[state.view]) return;
  byId("photo").nextSibling.textContent = photo ? "Photo" : "The photo is not at hand";
  const panel = (id) => drawPhoto(byId(id), view, photo, state.whole);
  panel("photo");
  drawKeypoints(panel("keypoints"), view);
  drawOverlay(panel("overlay"), view, state.bodies);
}

function open(person) {
  if (!detail.open) detail.showModal();
  Object.assign(state, { current: person, view: firstSeen(person) });
  showDetail();
}

function step(by) {
  const person = state.listed[state.current ? state.listed.indexOf(state.current) + by : 0];
  if (person) detail.open ? open(person) : person.card.focus();
}

function turn(by, tilt, zoom = 1) {
  const { orbit, current, view, bodies } = state;
  orbit.turn += by;
  orbit.pitch = Math.min(1.5, Math.max(0, orbit.pitch + tilt));
  orbit.distance = Math.min(80, Math.max(1.5, orbit.distance * zoom));
  drawWorld(byId("world"), current, current.views[view], bodies, orbit);
}

function change(changes) {
  Object.assign(state, changes);
  showDetail();
}

const ACTIONS = {
  save,
  previous: () => step(-1),
  next: () => step(1),
  reject: toggleRejection,
  close: () => detail.close(),
  whole: () => change({ whole: !state.whole }),
  view: () => change({ view: (state.view + 1) % state.current.views.length }),
};
const KEYS = { arrowleft: ACTIONS.previous, arrowright: ACTIONS.next, x: toggleRejection, s: save };
const DETAIL_KEYS = { z: ACTIONS.whole, v: ACTIONS.view, a: () => turn(-0.26, 0), d: () => turn(0.26, 0) };

function listen() {
  for (const [id, action] of Object.entries(ACTIONS)) byId(id).onclick = action;
  byId("controls").oninput = list;
  byId("controls").onsubmit = (event) => event.preventDefault();
  detail.onclose = () => state.current?.card.focus();
  onresize = () => detail.open && showDetail();
  onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
    const key = event.key.toLowerCase(), action = KEYS[key] ?? (detail.open && DETAIL_KEYS[key]);
    if (!action) return;
    event.preventDefault();
    action();
  };
  const world = byId("world");
  let last = null;
  world.onpointerdown = (event) => {
    world.setPointerCapture(event.pointerId);
    last = event;
  };
  world.onpointermove = (event) => {
    if (!last || !world.hasPointerCapture(event.pointerId)) return;
    turn((last.clientX - event.clientX) / 90, (event.clientY - last.clientY) / 140);
    last = event;
  };
  world.addEventListener("wheel", (event) => {
    event.preventDefault();
    turn(0, 0, event.deltaY > 0 ? 1.12 : 1 / 1.12);
  }, { passive: false });
}

showSummary();
DATA.people.forEach(makeCard);
list();
showRejections();
listen();
