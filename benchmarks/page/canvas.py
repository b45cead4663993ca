"""Reads the pixels of a heat map, to tell what a user would see."""

from playwright.sync_api import Locator, expect

_FIND = """(canvas, kind) => {
  const hex = getComputedStyle(canvas).getPropertyValue(`--${kind}`).trim();
  const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let [count, x, y] = [0, 0, 0];
  for (let i = 0; i < data.length / 4; i++) {
    if (data[4 * i + 3] === 255 && wanted.every((part, k) => data[4 * i + k] === part)) {
      [count, x, y] = [count + 1, x + (i % width) + 0.5, y + Math.floor(i / width) + 0.5];
    }
  }
  return [count, x / count / devicePixelRatio || 0, y / count / devicePixelRatio || 0];
}"""


def patch_of(canvas: Locator, kind: str) -> tuple[int, float, float]:
    """How many pixels have the colour of `nan`, `pos_inf` or `neg_inf`, and their middle."""
    expect(canvas).to_have_attribute("aria-busy", "false")
    count, x, y = canvas.evaluate(_FIND, kind)
    return count, x, y
