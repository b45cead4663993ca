import { classHighlighter, highlightCode } from "@lezer/highlight";
import { parser } from "@lezer/python";

export interface Token {
  text: string;
  classes: string;
}

const BLOCK = 1000;
const LONGEST_LINE = 500;

export const shorten = (line: string) =>
  line.length > LONGEST_LINE ? `${line.slice(0, LONGEST_LINE)}…` : line;

function tokenize(lines: string[]): Token[][] {
  const code = lines.map((line) => shorten(line).replace(/[\r\n]/g, "")).join("\n");
  const tokens: Token[][] = [[]];
  highlightCode(
    code,
    parser.parse(code),
    classHighlighter,
    (text, classes) => tokens.at(-1)?.push({ text, classes }),
    () => tokens.push([]),
  );
  return tokens;
}

/** The tokens of a line, by its index. A huge file is parsed only in the blocks that are shown. */
export function highlighter(lines: string[]): (index: number) => Token[] {
  const blocks = new Map<number, Token[][]>();
  return (index) => {
    const start = index - (index % BLOCK);
    let block = blocks.get(start);
    if (!block) {
      // Parsing from the last top-level definition keeps a block from starting inside a string.
      const before = lines.slice(Math.max(0, start - BLOCK), start);
      const definition = before.findLastIndex((line) => /^(def|class) /.test(line));
      const lead = before.length - Math.max(0, definition);
      block = tokenize(lines.slice(start - lead, start + BLOCK)).slice(lead);
      blocks.set(start, block);
    }
    return block[index - start] ?? [];
  };
}
