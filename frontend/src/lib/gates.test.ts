import { expect, test } from "vitest";
import { commonGate, toggled } from "./gates";

test("outputs that differ are mixed", () => {
  expect(commonGate([{ gate: "watch" }, { gate: "watch" }])).toBe("watch");
  expect(commonGate([{ gate: "watch" }, { gate: "off" }])).toBe("mixed");
  expect(commonGate([])).toBe("off");
});

test("a toggle turns off only its own state", () => {
  expect(toggled("break", "break")).toBe("off");
  expect(toggled("watch", "break")).toBe("break");
  expect(toggled("mixed", "watch")).toBe("watch");
});
