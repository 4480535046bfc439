// The font size at which a screen fits an area, and the screen size that fills one.

export type Size = [columns: number, rows: number];
type Area = { width: number; height: number };
type CellMeasurer = (fontSize: number) => Area;

const DEFAULT_FONT_SIZE = 13;
const NARROW_FONT_SIZE = 11;
const MIN_FONT_SIZE = 9; // a screen that needs less is scrolled
const FONT_SIZE_STEP = 0.25;
const NARROW_WIDTH = 640;
const MIN_COLUMNS = 20;
const MIN_ROWS = 8;

const getMaxFontSize = (area: Area) => (area.width < NARROW_WIDTH ? NARROW_FONT_SIZE : DEFAULT_FONT_SIZE);

export function computeScreenSize(area: Area, measureCell: CellMeasurer): Size {
  const cell = measureCell(getMaxFontSize(area));
  return [
    Math.max(Math.floor(area.width / cell.width), MIN_COLUMNS),
    Math.max(Math.floor(area.height / cell.height), MIN_ROWS),
  ];
}

export function computeFontSize([columns, rows]: Size, area: Area, measureCell: CellMeasurer) {
  for (let fontSize = getMaxFontSize(area); fontSize > MIN_FONT_SIZE; fontSize -= FONT_SIZE_STEP) {
    const cell = measureCell(fontSize);
    if (columns * cell.width <= area.width && rows * cell.height <= area.height) return fontSize;
  }
  return MIN_FONT_SIZE;
}
