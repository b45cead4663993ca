import { expect, test } from "vitest";
import type { Sighting } from "../../api/types";
import { remarksOn } from "./remarks";

const at = (file: string, line: number) => ({ line: { file, line } }) as Sighting;

test("the culprit's line says so, though the chain passes it again", () => {
  const chain = [at("a", 1), at("a", 1), at("b", 2), at("a", 3)];
  const remarks = remarksOn("a", { chain, candidates: [at("a", 4)] });
  expect(Object.fromEntries(remarks)).toEqual({ 1: "culprit", 3: "chain", 4: "candidate" });
});
