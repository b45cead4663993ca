const PATHS = {
  previous: "m10 4-4 4 4 4",
  next: "m6 4 4 4-4 4",
  download: "M8 2.5v7M5 7l3 3 3-3M3 13h10",
  edit: "M3 13l.7-3L11 2.7 13.3 5 6 12.3z",
  zoomIn: "M8 4v8M4 8h8",
  zoomOut: "M4 8h8",
  fit: "M3 6V3h3M10 3h3v3M13 10v3h-3M6 13H3v-3",
  enlarge: "M9.5 3H13v3.5M13 3 9 7M6.5 13H3V9.5M3 13l4-4",
  shrink: "M12.5 7H9V3.5M9 7l4-4M3.5 9H7v3.5M7 9l-4 4",
};

export function ToolIcon({ name }: { name: keyof typeof PATHS }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

interface Props {
  icon: keyof typeof PATHS;
  label: string;
  /** The key that does the same while the values have the focus. */
  keys?: string;
  /** As text, it says why. */
  disabled?: boolean | string;
  run: () => void;
}

/** It keeps the focus and its tooltip while it is disabled. */
export function Tool({ icon, label, keys, disabled = false, run }: Props) {
  return (
    <button
      type="button"
      class="icon-button tensor-tool"
      aria-label={label}
      aria-disabled={disabled !== false}
      title={typeof disabled === "string" ? disabled : keys ? `${label} ( ${keys} )` : label}
      onClick={() => disabled === false && run()}
    >
      <ToolIcon name={icon} />
    </button>
  );
}
