"use strict";
// Cameras and a z-buffer on a plain canvas, so that the page needs no WebGL.

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const along = (point, direction, by) => point.map((value, axis) => value + by * direction[axis]);
const toWorld = (R, vector) => [0, 1, 2].map((axis) => dot([R[0][axis], R[1][axis], R[2][axis]], vector));
const cameraPosition = ({ R, t }) => toWorld(R, t).map((value) => -value);
const blobText = (name) => document.getElementById(name).textContent;

function blobNumbers(name) {
  const text = atob(blobText(name));
  const numbers = new Uint16Array(text.length / 2);
  for (let i = 0; i < numbers.length; i++) numbers[i] = text.charCodeAt(2 * i) | (text.charCodeAt(2 * i + 1) << 8);
  return numbers;
}

const FACES = document.getElementById("faces") ? blobNumbers("faces") : null;

function decodeMesh({ blob, low, step }) {
  const points = Float32Array.from(blobNumbers(blob), (value, i) => low[i % 3] + step * value);
  const normals = new Float32Array(points.length);
  for (let f = 0; f < FACES.length; f += 3) {
    const a = 3 * FACES[f], b = 3 * FACES[f + 1], c = 3 * FACES[f + 2];
    for (let axis = 0; axis < 3; axis++) {
      const i = (axis + 1) % 3, j = (axis + 2) % 3;
      const across =
        (points[b + i] - points[a + i]) * (points[c + j] - points[a + j]) -
        (points[b + j] - points[a + j]) * (points[c + i] - points[a + i]);
      normals[a + axis] += across;
      normals[b + axis] += across;
      normals[c + axis] += across;
    }
  }
  const high = [...low];
  points.forEach((value, i) => (high[i % 3] = Math.max(high[i % 3], value)));
  return { points, normals, centre: low.map((value, axis) => (value + high[axis]) / 2) };
}

// OpenCV's rational and fisheye models.
function bend({ dist: [k1, k2, p1, p2, k3, k4, k5, k6], fisheye }, x, y) {
  const r2 = x * x + y * y;
  if (fisheye) {
    const radius = Math.sqrt(r2) || 1e-9, angle = Math.atan(radius), a2 = angle * angle;
    const stretch = (angle * (1 + a2 * (k1 + a2 * (k2 + a2 * (p1 + a2 * p2))))) / radius;
    return [x * stretch, y * stretch];
  }
  const radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)));
  return [
    x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
    y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
  ];
}

// Gives the function from a world point to [x, y, depth] on a canvas that shows `crop` of the camera's picture.
function projector(camera, crop = { left: 0, top: 0, scale: 1 }) {
  const { K, R, t } = camera;
  const bends = camera.fisheye || camera.dist?.some(Boolean);
  let fold = 0.01; // beyond it a barrel model turns back into the picture
  while (bends && fold < 100 && bend(camera, fold * 1.02, 0)[0] > bend(camera, fold, 0)[0]) fold *= 1.02;
  return (point) => {
    const depth = dot(R[2], point) + t[2];
    let x = (dot(R[0], point) + t[0]) / depth, y = (dot(R[1], point) + t[1]) / depth;
    if (depth < 0.02 || (bends && Math.hypot(x, y) > fold)) return [NaN, NaN, depth];
    if (bends) [x, y] = bend(camera, x, y);
    return [
      (K[0][0] * x + K[0][1] * y + K[0][2] + 0.5 - crop.left) * crop.scale,
      (K[1][1] * y + K[1][2] + 0.5 - crop.top) * crop.scale,
      depth,
    ];
  };
}

const scratch = document.createElement("canvas");

// Bodies are {mesh, colour}. `R` turns the world into the viewer's axes, for the lights.
function drawBodies(context, bodies, project, R, opacity = 1) {
  const { width, height } = context.canvas;
  const image = new ImageData(width, height);
  const nearest = new Float32Array(width * height);
  const key = toWorld(R, [-0.42, -0.62, -0.66]);
  for (const { mesh: { points, normals }, colour } of bodies) {
    const corners = new Float32Array((points.length / 3) * 4);
    for (let i = 0, out = 0; i < points.length; i += 3, out += 4) {
      const [x, y, depth] = project([points[i], points[i + 1], points[i + 2]]);
      const normal = [normals[i], normals[i + 1], normals[i + 2]];
      const length = Math.sqrt(dot(normal, normal)) || 1;
      corners[out] = x - 0.5;
      corners[out + 1] = y - 0.5;
      corners[out + 2] = 1 / depth;
      corners[out + 3] =
        0.33 + 0.55 * (0.5 + dot(normal, key) / length / 2) ** 2 + 0.24 * Math.max(0, -dot(normal, R[2]) / length);
    }
    for (let f = 0; f < FACES.length; f += 3) {
      fillTriangle(image, nearest, corners, 4 * FACES[f], 4 * FACES[f + 1], 4 * FACES[f + 2], colour);
    }
  }
  Object.assign(scratch, { width, height });
  scratch.getContext("2d").putImageData(image, 0, 0);
  context.globalAlpha = opacity;
  context.drawImage(scratch, 0, 0);
  context.globalAlpha = 1;
}

// `v` holds x, y, nearness and light for each vertex.
function fillTriangle({ data, width, height }, nearest, v, a, b, c, colour) {
  const x1 = v[b] - v[a], y1 = v[b + 1] - v[a + 1], x2 = v[c] - v[a], y2 = v[c + 1] - v[a + 1];
  const area = x1 * y2 - x2 * y1;
  if (!(area < 0)) return;
  const left = Math.max(0, Math.ceil(Math.min(v[a], v[b], v[c])));
  const right = Math.min(width - 1, Math.max(v[a], v[b], v[c]));
  const bottom = Math.min(height - 1, Math.max(v[a + 1], v[b + 1], v[c + 1]));
  for (let y = Math.max(0, Math.ceil(Math.min(v[a + 1], v[b + 1], v[c + 1]))); y <= bottom; y++) {
    for (let x = left; x <= right; x++) {
      const dx = x - v[a], dy = y - v[a + 1];
      const wb = (dx * y2 - dy * x2) / area, wc = (dy * x1 - dx * y1) / area, wa = 1 - wb - wc;
      if (wa < -1e-5 || wb < -1e-5 || wc < -1e-5) continue;
      const pixel = y * width + x, nearness = wa * v[a + 2] + wb * v[b + 2] + wc * v[c + 2];
      if (nearness <= nearest[pixel]) continue;
      nearest[pixel] = nearness;
      const light = wa * v[a + 3] + wb * v[b + 3] + wc * v[c + 3];
      for (let channel = 0; channel < 3; channel++) data[4 * pixel + channel] = colour[channel] * light;
      data[4 * pixel + 3] = 255;
    }
  }
}

function trace(context, points) {
  context.beginPath();
  if (!points.some(([x]) => Number.isNaN(x))) for (const [x, y] of points) context.lineTo(x, y);
}
