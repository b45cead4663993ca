// Draws the heat map. The origin is the corner of the matrix's box, with the labels outside it.

import type { BadKind } from "../../../api/tensors";
import { clamp } from "../../../lib/windowing";
import { themeColor } from "../../../theme";
import type { Cell } from "../grid/positions";
import { isInView, middleOf, type Shot, type Stage, ticks } from "./camera";
import { BAD_KINDS } from "./palette";
import { commonSigns, type Picture, type Sign } from "./picture";

type Context = CanvasRenderingContext2D;

export interface Scene {
  shot: Shot;
  stage: Stage;
  margin: { left: number; top: number };
  /** The finest last. A coarser one fills in while the view moves. */
  pictures: Picture[];
  labels: { row: (place: number) => string; col: (place: number) => string };
}

export const BADGE_RADIUS = 7;
const SIGN_SPACING = 13;

/** Strokes from -1 to 1: a cross, a plus and a minus. */
const GLYPHS: Record<BadKind, [number, number][]> = {
  nan: [
    [0.8, 0.8],
    [0.8, -0.8],
  ],
  pos_inf: [
    [1, 0],
    [0, 1],
  ],
  neg_inf: [[1, 0]],
};

export function paint(canvas: HTMLCanvasElement, scene: Scene) {
  const { shot, stage, margin, pictures } = scene;
  const ratio = devicePixelRatio;
  canvas.width = Math.round((stage.width + margin.left + BADGE_RADIUS) * ratio);
  canvas.height = Math.round((stage.height + margin.top + BADGE_RADIUS) * ratio);
  const context = canvas.getContext("2d");
  const finest = pictures.at(-1);
  if (!context || !finest) return;
  context.setTransform(ratio, 0, 0, ratio, margin.left * ratio, margin.top * ratio);
  paintLabels(context, scene);

  context.save();
  const width = Math.min(stage.width, stage.cols * shot.across);
  context.beginPath();
  context.rect(0, 0, width, Math.min(stage.height, stage.rows * shot.down));
  context.clip();
  for (const picture of pictures) paintPicture(context, picture, shot);
  const { tile, codes } = finest;
  const rows = Math.ceil(SIGN_SPACING / (tile.block_rows * shot.down));
  const cols = Math.ceil(SIGN_SPACING / (tile.block_cols * shot.across));
  paintSigns(context, commonSigns(tile, codes, rows, cols), shot, false);
  context.restore();

  // Outside the clip, so that one at the very edge is whole.
  paintSigns(context, badgesOf(scene), shot, true);
}

/** The rare bad values that are in view, less those that one of their kind would overlap. */
export function badgesOf({ pictures, shot, stage }: Scene): Sign[] {
  const badges: Sign[] = [];
  for (const mark of pictures.toReversed().flatMap(({ tile }) => tile.marks)) {
    const overlaps = ({ kind, row, col }: Sign) =>
      kind === mark.kind &&
      Math.hypot((row - mark.row) * shot.down, (col - mark.col) * shot.across) < 2 * BADGE_RADIUS;
    if (isInView(shot, stage, mark) && !badges.some(overlaps)) badges.push(mark);
  }
  return badges;
}

/** The box around a cell, in the canvas's pixels. It is never too small to see. */
export function ringOf({ shot, margin }: Scene, cell: Cell) {
  const { x, y } = middleOf(shot, cell);
  const least = 2 * BADGE_RADIUS + 8;
  const [width, height] = [Math.max(shot.across, least), Math.max(shot.down, least)];
  return { left: margin.left + x - width / 2, top: margin.top + y - height / 2, width, height };
}

function paintPicture(context: Context, { tile, image }: Picture, shot: Shot) {
  const [across, down] = [tile.block_cols * shot.across, tile.block_rows * shot.down];
  const [x, y] = [(tile.col - shot.col) * shot.across, (tile.row - shot.row) * shot.down];
  context.fillStyle = hatching(context);
  context.fillRect(x, y, tile.width * across, tile.height * down);
  context.imageSmoothingEnabled = false;
  context.drawImage(image, x, y, tile.width * across, tile.height * down);
}

function hatching(context: Context): CanvasPattern | string {
  const side = 4;
  const swatch = document.createElement("canvas");
  swatch.width = swatch.height = side;
  const pen = swatch.getContext("2d");
  if (!pen) return themeColor("zero");
  pen.fillStyle = themeColor("page");
  pen.fillRect(0, 0, side, side);
  pen.fillStyle = themeColor("zero");
  for (let i = 0; i < side; i++) pen.fillRect(i, side - 1 - i, 1, 1);
  return context.createPattern(swatch, "repeat") ?? pen.fillStyle;
}

function paintSigns(context: Context, signs: Sign[], shot: Shot, asBadges: boolean) {
  const arm = asBadges ? 3.5 : clamp(Math.min(shot.across, shot.down) / 6, 2.5, 5);
  context.lineCap = "round";
  for (const kind of BAD_KINDS.toReversed()) {
    const [discs, glyphs] = [new Path2D(), new Path2D()];
    for (const sign of signs.filter((each) => each.kind === kind)) {
      const { x, y } = middleOf(shot, sign);
      discs.moveTo(x + BADGE_RADIUS, y);
      discs.arc(x, y, BADGE_RADIUS, 0, 2 * Math.PI);
      for (const [across, down] of GLYPHS[kind]) {
        glyphs.moveTo(x - across * arm, y - down * arm);
        glyphs.lineTo(x + across * arm, y + down * arm);
      }
    }
    if (asBadges) {
      stroke(context, discs, "page", 3);
      context.fillStyle = themeColor(kind);
      context.fill(discs);
    } else {
      stroke(context, glyphs, kind, 4.5);
    }
    stroke(context, glyphs, "on-accent", asBadges ? 1.6 : 1.1);
  }
}

function stroke(context: Context, path: Path2D, colour: string, width: number) {
  context.strokeStyle = themeColor(colour);
  context.lineWidth = width;
  context.stroke(path);
}

function paintLabels(context: Context, { shot, stage, labels }: Scene) {
  context.font = `10px ${themeColor("mono")}`;
  context.fillStyle = themeColor("muted");
  const bottom = Math.min(stage.rows, shot.row + stage.height / shot.down - 0.5);
  [context.textAlign, context.textBaseline] = ["right", "middle"];
  for (const row of ticks(shot.row - 0.5, bottom, 22 / shot.down)) {
    const { y } = middleOf(shot, { row, col: 0 });
    const text = labels.row(row);
    context.fillText(text, -5, y);
    if (text) context.fillRect(-3, Math.floor(y), 3, 1);
  }
  const right = Math.min(stage.cols, shot.col + stage.width / shot.across - 0.5);
  const widest = Math.max(labels.col(0).length, labels.col(stage.cols - 1).length);
  [context.textAlign, context.textBaseline] = ["center", "bottom"];
  for (const col of ticks(shot.col - 0.5, right, (6 * widest + 14) / shot.across)) {
    const { x } = middleOf(shot, { row: 0, col });
    const text = labels.col(col);
    context.fillText(text, Math.min(x, stage.width + BADGE_RADIUS - 3 * text.length), -3);
    context.fillRect(Math.floor(x), -3, 1, 3);
  }
}
