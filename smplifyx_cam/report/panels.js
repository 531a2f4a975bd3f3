// The pictures of one person: photo, keypoints, overlay and the world in 3D.

const DATA = JSON.parse(blobText("data"));
const SIDE_COLOURS = { left: "#14c850", right: "#f03232" };
const BYSTANDER = [188, 192, 200];
const CHECK_M = 0.5, CHECKS = 12, KEPT = 16;

// Remembers the last few results, since a decoded photo or mesh is large.
function remembering(make) {
  const kept = new Map();
  return (key) => {
    const value = kept.get(key) ?? make(key);
    kept.delete(key);
    kept.set(key, value);
    if (kept.size > KEPT) kept.delete(kept.keys().next().value);
    return value;
  };
}

const meshOf = remembering((person) => decodeMesh(person.mesh));
const photoOf = remembering((blob) => new Promise((resolve) => {
  if (!blob) return resolve(null);
  const image = new Image();
  image.onload = () => resolve(image);
  image.onerror = () => resolve(null);
  image.src = blobText(blob);
}));

// The person in colour, and in grey whoever else in the report shares the picture.
function bodiesAround(person) {
  const picture = ({ views: [{ image, frame, K, R, t }] }) => `${image} ${frame} ${K} ${R} ${t}`;
  const others = DATA.people.filter((other) =>
    other !== person && other.mesh && other.views[0].image === person.views[0].image &&
    picture(other) === picture(person));
  return [person, ...others.slice(0, KEPT - 1)].filter((one) => one.mesh)
    .map((one) => ({ mesh: meshOf(one), colour: one === person ? one.colour : BYSTANDER }));
}

function cleared(canvas, colour) {
  const samples = Math.max(1.5, Math.min(devicePixelRatio, 2));
  const box = canvas.getBoundingClientRect();
  canvas.width = Math.max(1, Math.round(box.width * samples));
  canvas.height = Math.max(1, Math.round(box.height * samples));
  const context = canvas.getContext("2d");
  context.fillStyle = colour;
  context.fillRect(0, 0, canvas.width, canvas.height);
  return context;
}

function drawPhoto(canvas, view, photo, whole) {
  const context = cleared(canvas, "#e2e4e8");
  const cropped = !whole && Math.max(view.box[2], view.box[3]) > 4;
  const [x, y, width, height] = cropped ? view.box : [0, 0, ...view.size];
  const scale = Math.min(canvas.width / width, canvas.height / height) / (cropped ? 1.4 : 1);
  const left = x + (width - canvas.width / scale) / 2, top = y + (height - canvas.height / scale) / 2;
  const frame = [-left * scale, -top * scale, view.size[0] * scale, view.size[1] * scale];
  context.fillStyle = "#c9cdd4";
  context.fillRect(...frame);
  context.imageSmoothingQuality = "high";
  if (photo) context.drawImage(photo, ...frame);
  return { context, crop: { left, top, scale } };
}

function drawKeypoints({ context, crop }, view) {
  const unit = Math.max(context.canvas.width / 260, 1.4);
  const points = view.keypoints.map(([x, y, confidence]) =>
    confidence > 0 ? [(x + 0.5 - crop.left) * crop.scale, (y + 0.5 - crop.top) * crop.scale] : [NaN, NaN]);
  for (const [colour, width] of [["#0008", 2.2], ["#fff", 1.1]]) {
    Object.assign(context, { strokeStyle: colour, lineWidth: width * unit, lineCap: "round" });
    for (const bone of DATA.bones) {
      trace(context, bone.map((slot) => points[slot]));
      context.stroke();
    }
  }
  context.lineWidth = 0.6 * unit;
  points.forEach(([x, y], slot) => {
    context.beginPath();
    context.arc(x, y, unit * (slot < 33 ? 2.6 : 1.3), 0, 2 * Math.PI);
    context.fillStyle = SIDE_COLOURS[DATA.sides[slot]] ?? "#ffd23c";
    context.fill();
    context.stroke();
  });
}

function drawOverlay({ context, crop }, view, bodies) {
  drawBodies(context, bodies, projector(view, crop), view.R);
}

// `orbit` is {turn, pitch, distance}; with no turn, the eye is on the camera's side of the person.
function drawWorld(canvas, person, view, bodies, orbit) {
  const context = cleared(canvas, "#f4f6f9");
  if (!person.mesh) return;
  const centre = meshOf(person).centre;
  const toCamera = along(cameraPosition(view), centre, -1);
  const target = along(centre, toCamera, Math.min(0.5, (0.11 * orbit.distance) / Math.hypot(...toCamera)));
  const heading = Math.atan2(toCamera[0], toCamera[2]) + orbit.turn;
  const [sh, ch, sp, cp] = [Math.sin(heading), Math.cos(heading), Math.sin(orbit.pitch), Math.cos(orbit.pitch)];
  const R = [[ch, 0, -sh], [sp * sh, -cp, sp * ch], [-cp * sh, -sp, -cp * ch]];
  const eye = along(target, R[2], -orbit.distance), focal = 1.7 * canvas.height;
  const K = [[focal, 0, canvas.width / 2], [0, focal, canvas.height / 2]];
  const project = projector({ K, R, t: R.map((row) => -dot(row, eye)) });

  for (let i = -CHECKS; i < CHECKS; i++) {
    for (let j = -CHECKS; j < CHECKS; j++) {
      trace(context, [[0, 0], [1, 0], [1, 1], [0, 1]].map(([di, dj]) =>
        project([centre[0] + (i + di) * CHECK_M, person.floor, centre[2] + (j + dj) * CHECK_M])));
      const fade = Math.max(0, 1 - (Math.hypot(i + 0.5, j + 0.5) / CHECKS) ** 2);
      context.fillStyle = `rgba(70, 80, 96, ${fade * ((i + j) % 2 ? 0.26 : 0.1)})`;
      context.fill();
    }
  }
  const onFloor = ([x, y, z]) => project([x + 0.3 * (y - person.floor), person.floor, z - 0.3 * (y - person.floor)]);
  drawBodies(context, bodies.map(({ mesh }) => ({ mesh, colour: [0, 0, 0] })), onFloor, R, 0.2);
  const cameraInFront = dot(toCamera, R[2]) < 0;
  if (cameraInFront) drawBodies(context, bodies, project, R);
  for (const each of person.views) drawCamera(context, project, each, centre, orbit.distance, each === view);
  if (!cameraInFront) drawBodies(context, bodies, project, R);
}

// A camera too far away to be in the picture is drawn nearer along its dashed line, with its true distance.
function drawCamera(context, project, view, centre, orbitDistance, current) {
  const toCamera = along(cameraPosition(view), centre, -1), distance = Math.hypot(...toCamera);
  const apex = along(centre, toCamera, Math.min(1, (0.25 * orbitDistance) / distance));
  const [[fx, , cx], [, fy, cy]] = view.K, [width, height] = view.size, unit = context.canvas.width / 300;
  const corners = [[0, 0], [width, 0], [width, height], [0, height]].map(([u, v]) => {
    const ray = toWorld(view.R, [(u - cx) / fx, (v - cy) / fy, 1]);
    return project(along(apex, ray, (0.04 * orbitDistance) / Math.hypot(...ray)));
  });
  const tip = project(apex), colour = current ? "#1d232b" : "#9aa4b1";
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineWidth: unit, lineJoin: "round" });
  for (const line of [[...corners, corners[0]], ...corners.map((corner) => [tip, corner])]) {
    trace(context, line);
    context.stroke();
  }
  if (!current) return;
  context.setLineDash([3 * unit, 4 * unit]);
  trace(context, [tip, project(along(centre, toCamera, Math.min(1, 0.3 / distance)))]);
  context.stroke();
  context.setLineDash([]);
  context.font = `${12 * unit}px system-ui, sans-serif`;
  context.fillText(`Camera ${distance.toFixed(1)} m away`, 8 * unit, 18 * unit);
}
