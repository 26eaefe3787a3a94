// Positions the face numbers. Rectangles are { x, y, width, height } in CSS pixels.

const LABEL_HEIGHT = 16;
const DIGIT_WIDTH = 8;
const MARGIN = 2;
/**
 * The search passes, in order of preference. `gap` separates a label from its box, and `clearance` from other boxes.
 * A leader line that passes under another label looks like that label's, so only the last passes allow it.
 */
const PASSES = [
  { gap: 3, clearance: 8 },
  ...[3, 10, 18, 26, 36].map((gap) => ({ gap })),
  ...[10, 18, 26, 36].map((gap) => ({ gap, allowsCrossing: true })),
];
/** Directions from a box to its label, in order of preference: above, below, the sides, then the corners. */
const DIRECTIONS = [[0, -1], [0, 1], [-1, 0], [1, 0], [-1, -1], [1, -1], [-1, 1], [1, 1]];

/**
 * Returns a label for each of `boxes`, by greedy search: a rectangle within `bounds` that overlaps no box and no other
 * label, with the point `lineEnd` where its leader line meets its box. A label for which there is no such position is
 * put above its box, and has `isOverlapping` set.
 */
export function layOutLabels(boxes, bounds) {
  const labels = [];
  // Every label tries the smallest gap before any label takes a more distant position.
  for (const { gap, clearance = MARGIN, allowsCrossing } of PASSES) {
    boxes.forEach((box, index) => {
      if (labels[index]) return;
      labels[index] = DIRECTIONS.map((direction) => createLabel(box, index, direction, gap)).find(
        (candidate) =>
          contains(bounds, candidate) &&
          !boxes.some((other) => other !== box && intersects(candidate, other, clearance)) &&
          !labels.some((other) => other && intersects(candidate, other, MARGIN)) &&
          (allowsCrossing || !labels.some((other) => other && hasCrossingLine(candidate, other))),
      );
    });
  }
  return boxes.map(
    (box, index) => labels[index] ?? { ...createLabel(box, index, DIRECTIONS[0], MARGIN), isOverlapping: true },
  );
}

/** Returns the point of `rectangle` that is nearest to `point`. */
export function findNearestPoint({ x, y, width, height }, point) {
  return { x: Math.min(Math.max(point.x, x), x + width), y: Math.min(Math.max(point.y, y), y + height) };
}

export const getCenter = ({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 });

function createLabel(box, index, [directionX, directionY], gap) {
  const width = Math.max(LABEL_HEIGHT, DIGIT_WIDTH * String(index + 1).length + 2);
  const center = getCenter(box);
  const label = {
    x: center.x + directionX * ((box.width + width) / 2 + gap) - width / 2,
    y: center.y + directionY * ((box.height + LABEL_HEIGHT) / 2 + gap) - LABEL_HEIGHT / 2,
    width,
    height: LABEL_HEIGHT,
  };
  return { ...label, lineEnd: findNearestPoint(box, getCenter(label)) };
}

function hasCrossingLine(first, second) {
  return isLineUnderLabel(first, second) || isLineUnderLabel(second, first);
}

function isLineUnderLabel(lineOwner, label) {
  const [start, end] = [getCenter(lineOwner), lineOwner.lineEnd];
  return [0.2, 0.4, 0.6, 0.8].some((fraction) => {
    const [x, y] = [start.x + fraction * (end.x - start.x), start.y + fraction * (end.y - start.y)];
    return intersects({ x, y, width: 0, height: 0 }, label, MARGIN);
  });
}

function intersects(first, second, margin) {
  return (
    first.x < second.x + second.width + margin &&
    second.x < first.x + first.width + margin &&
    first.y < second.y + second.height + margin &&
    second.y < first.y + first.height + margin
  );
}

function contains(outer, inner) {
  return (
    inner.x >= outer.x &&
    inner.y >= outer.y &&
    inner.x + inner.width <= outer.x + outer.width &&
    inner.y + inner.height <= outer.y + outer.height
  );
}
