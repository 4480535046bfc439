import assert from "node:assert/strict";
import { test } from "node:test";
import { computeFontSize, computeScreenSize } from "./geometry.ts";

const measureCell = (fontSize: number) => ({ width: fontSize * 0.6, height: Math.ceil(fontSize * 1.2) });

test("a screen that was fitted to an area is shown unscaled, and within it", () => {
  for (let width = 300; width < 2000; width += 37) {
    const area = { width, height: 200 + (width % 501) };
    const [columns, rows] = computeScreenSize(area, measureCell);
    const fontSize = computeFontSize([columns, rows], area, measureCell);
    assert.equal(fontSize, width < 640 ? 11 : 13);
    assert.ok(columns * measureCell(fontSize).width <= area.width);
    assert.ok(rows * measureCell(fontSize).height <= area.height);
  }
});

test("a larger screen is scaled down, but stays legible", () => {
  assert.equal(computeFontSize([120, 40], { width: 1000, height: 500 }, measureCell), 10);
  assert.equal(computeFontSize([120, 40], { width: 340, height: 500 }, measureCell), 9);
});
