// Landmarks and head pose axes, as SVG paths in image pixels.

const AXIS_LENGTH_FRACTION = 0.3;
const MIN_POSE_FACE_HEIGHT_PX = 32;
const AXIS_COLORS = ["#d55e00", "#009e73", "#56b4e9"];
const POSE_OUTPUTS = ["yaw_deg", "pitch_deg", "roll_deg"];

export const hasPose = (outputs) =>
  POSE_OUTPUTS.every((name) => outputs.entries.some((output) => output.name === name));

/** `scale` is the number of screen pixels per image pixel. */
export function createGeometryPaths(face, outputs, scale) {
  const faceHeight_px = scale * face.height;
  const paths = [];
  for (const { name } of outputs.entries.filter(({ kind }) => kind === "points")) {
    const points = outputs.getValues(face, name);
    if (!points) continue;
    // A segment of length 0 with round caps is a dot.
    const dots = Array.from(points, (value, index) => (index % 2 ? `${value}h0` : `M${value}`));
    paths.push(createPath(name, dots.join(" "), "white", Math.min(3, 1 + faceHeight_px / 80)));
  }
  const angles_deg = POSE_OUTPUTS.map((name) => outputs.getValues(face, name)?.[0]);
  if (faceHeight_px >= MIN_POSE_FACE_HEIGHT_PX && angles_deg.every(Number.isFinite)) {
    const length = AXIS_LENGTH_FRACTION * Math.max(face.width, face.height);
    const origin = `M${face.x + face.width / 2} ${face.y + face.height / 2}`;
    projectPoseAxes(...angles_deg).forEach(([x, y], index) => {
      paths.push(
        createPath("axis", `${origin}l${length * x} ${length * y}`, AXIS_COLORS[index], 2),
      );
    });
  }
  return paths;
}

/** Returns the head's right, up and forward unit vectors, as `project_pose_axes` does. */
export function projectPoseAxes(...angles_deg) {
  const [yaw, pitch, roll] = angles_deg.map((angle_deg) => (angle_deg * Math.PI) / 180);
  const { sin, cos } = Math;
  return [
    [cos(yaw), 0],
    [-sin(yaw) * sin(pitch), -cos(pitch)],
    [sin(yaw) * cos(pitch), -sin(pitch)],
  ].map(([x, y]) => [x * cos(roll) - y * sin(roll), x * sin(roll) + y * cos(roll)]);
}

function createPath(className, commands, color, width_px) {
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  const attributes = { class: className, d: commands, stroke: color, "stroke-width": width_px };
  for (const [name, value] of Object.entries(attributes)) path.setAttribute(name, value);
  return path;
}
