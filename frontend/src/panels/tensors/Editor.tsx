import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { api, messageOf } from "../../api/client";
import type { Choice } from "../../api/tensors";
import { formatCount, formatShape } from "../../lib/format";
import { parseNumbers } from "./editing";

interface Props {
  choice: Choice;
  /** The selected element, in the whole tensor. */
  index: number[] | null;
  /** How many elements of the slice are not finite. */
  bad: number;
  onClose: () => void;
}

export function Editor({ choice, index, bad, onClose }: Props) {
  const { program, tensor, slice } = choice;
  const input = useRef<HTMLInputElement>(null);
  const [picked, setPicked] = useState("");
  const [error, setError] = useState<string | null>(null);
  useLayoutEffect(() => input.current?.focus(), []);

  const targets = [
    index && { id: "cell", label: formatShape(index), slice: formatShape(index) },
    bad > 0 && { id: "bad", label: `bad values (${formatCount(bad)})`, slice },
    { id: "slice", label: slice ? "the slice" : "all", slice },
  ].filter((each) => !!each);
  const target = targets.find(({ id }) => id === picked) ?? targets[0];

  async function apply(event: Event) {
    event.preventDefault();
    const value = parseNumbers(input.current?.value ?? "");
    if (value === null) return setError("Type a number, nan, inf, or lists such as [1, 2].");
    const change = { program, tensor, value, slice: target?.slice };
    await api
      .replace({ ...change, non_finite: target?.id === "bad" })
      .then(onClose, (failure) => setError(messageOf(failure)));
  }

  return (
    <form
      class="tensor-editor"
      aria-label="Edit"
      onSubmit={apply}
      onKeyDown={({ key }) => key === "Escape" && onClose()}
    >
      <select
        aria-label="Elements to set"
        value={target?.id}
        onChange={({ currentTarget }) => setPicked(currentTarget.value)}
      >
        {targets.map(({ id, label }) => (
          <option key={id} value={id}>
            {label}
          </option>
        ))}
      </select>
      =
      <input
        ref={input}
        class="mono"
        aria-label="New value"
        aria-invalid={error !== null}
        placeholder="value"
        spellcheck={false}
        onInput={() => setError(null)}
      />
      <button type="submit" class="button primary" title="The program goes on with the new value">
        Set
      </button>
      {error && (
        <p class="warning" role="alert">
          {error}
        </p>
      )}
    </form>
  );
}
