import { useShortcut } from "../../hooks/useShortcut";
import { Icon, type IconName } from "../../ui/Icon";

interface Props {
  label: string;
  icon: IconName;
  hint: string;
  shortcut: string;
  /** Why it cannot work now. */
  obstacle: string | null;
  /** For a toggle: whether it is on. */
  pressed?: boolean;
  onPress: () => void;
}

export function ControlButton(props: Props) {
  const { label, icon, hint, shortcut, obstacle, pressed, onPress } = props;
  const press = () => obstacle === null && onPress();
  useShortcut(shortcut, press);
  // `disabled` would drop the keyboard focus at every step.
  return (
    <button
      type="button"
      class="control"
      aria-disabled={obstacle !== null}
      aria-pressed={pressed}
      aria-keyshortcuts={shortcut}
      title={obstacle ?? `${hint} (${shortcut})`}
      onClick={press}
    >
      <Icon name={icon} />
      {label}
    </button>
  );
}
