import { useRef, useState } from "preact/hooks";

/** Lines to paste somewhere else. */
export function Snippet({ text }: { text: string }) {
  const ref = useRef<HTMLPreElement>(null);
  const [label, setLabel] = useState("Copy");

  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      setLabel("Copied");
    } catch {
      // Plain HTTP to another machine has no clipboard API.
      if (ref.current) getSelection()?.selectAllChildren(ref.current);
      setLabel(document.execCommand("copy") ? "Copied" : "Press Ctrl+C");
    }
  }

  return (
    <div class="snippet">
      <pre ref={ref}>{text}</pre>
      <button type="button" class="button" onClick={copy} onBlur={() => setLabel("Copy")}>
        {label}
      </button>
    </div>
  );
}
