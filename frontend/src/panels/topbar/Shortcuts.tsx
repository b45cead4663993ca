import { Fragment } from "preact";
import { useRef } from "preact/hooks";
import { useShortcut } from "../../hooks/useShortcut";
import { IconButton } from "../../ui/IconButton";

const GROUPS: Record<string, [keys: string, action: string][]> = {
  Anywhere: [
    ["C", "Continue"],
    ["P", "Pause"],
    ["N", "Next op"],
    ["S", "Next step"],
    ["U", "Until…"],
    ["T", "Profile the next steps"],
    ["D", "Stop on NaN, for a TensorFlow session"],
    ["J K", "Forward and back along the finding's chain"],
    ["?", "This list"],
  ],
  "In the list of ops": [
    ["↑ ↓", "Select an op"],
    ["← →", "Close or open a scope"],
    ["B W", "Break at it, or watch it"],
  ],
  "In the graph": [
    ["↑ ↓", "Move between nodes. With Shift, pan."],
    ["+ - 0", "Zoom in, zoom out, or show it all"],
    ["Enter M", "Open or close a scope, or open the menu"],
  ],
  "In a tensor": [
    ["↑ ↓", "Move between elements"],
    ["[ ]", "The previous or next bad value"],
    ["Enter", "Edit the paused op's output"],
  ],
  "On a tab or a divider": [["← →", "Pick the next tab, or move the divider"]],
};

export function Shortcuts() {
  const list = useRef<HTMLElement>(null);
  const toggle = () => list.current?.togglePopover();
  useShortcut("?", toggle);
  return (
    <>
      <IconButton icon="keyboard" label="Keyboard shortcuts" onClick={toggle} />
      <section class="shortcuts" ref={list} popover="auto" aria-label="Keys">
        {Object.entries(GROUPS).map(([title, rows]) => (
          <Fragment key={title}>
            <h2>{title}</h2>
            <dl>
              {rows.map(([keys, action]) => (
                <Fragment key={keys}>
                  <dt>
                    {keys.split(" ").map((key) => (
                      <kbd key={key}>{key}</kbd>
                    ))}
                  </dt>
                  <dd>{action}</dd>
                </Fragment>
              ))}
            </dl>
          </Fragment>
        ))}
      </section>
    </>
  );
}
