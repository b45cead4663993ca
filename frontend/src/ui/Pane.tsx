import { type Signal, useSignal } from "@preact/signals";
import type { ComponentChildren } from "preact";

interface Props {
  tabs: { name: string; count?: number; content: ComponentChildren }[];
  /** The name of the tab that is picked, where others need it or it should survive a reload. */
  picked?: Signal<string>;
  /** Shown at the far end of the tab strip. */
  tools?: ComponentChildren;
  folded?: boolean;
  onPick?: () => void;
}

const KEY_STEPS: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1 };

/** A strip of tabs over the panel that is picked. The strip is one stop for Tab. */
export function Pane({ tabs, picked, tools, folded, onPick }: Props) {
  const own = useSignal("");
  const choice = picked ?? own;
  const current = tabs.find(({ name }) => name === choice.value) ?? tabs[0];

  function move(strip: Element | null, from: number, key: string) {
    const step = KEY_STEPS[key];
    const next = step ? strip?.children[(from + step + tabs.length) % tabs.length] : null;
    if (!(next instanceof HTMLElement)) return;
    next.focus();
    next.click();
  }

  return (
    <section class="pane">
      <div class="pane-strip">
        <div role="tablist">
          {tabs.map(({ name, count }, index) => (
            <button
              key={name}
              type="button"
              role="tab"
              tabIndex={name === current?.name ? 0 : -1}
              aria-selected={name === current?.name && !folded}
              onKeyDown={({ currentTarget, key }) => move(currentTarget.parentElement, index, key)}
              onClick={() => {
                choice.value = name;
                onPick?.();
              }}
            >
              {name}
              {count ? <span class="count">{count}</span> : null}
            </button>
          ))}
        </div>
        {tools}
      </div>
      {!folded && (
        <div key={current?.name} class="pane-body" role="tabpanel" aria-label={current?.name}>
          {current?.content}
        </div>
      )}
    </section>
  );
}
