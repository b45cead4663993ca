const PATHS = {
  continue: "M3 3v10M6.5 3.2 13 8l-6.5 4.8z",
  pause: "M5.5 3v10M10.5 3v10",
  nextOp: "M8 2v7M5 6.5l3 3 3-3M7.5 13h1",
  nextStep: "M2 9a6 5.5 0 0 1 11.5-1M14 4.5v4h-4M7.5 12.5h1",
  until: "M2 8h8M7 4.5 10.5 8 7 11.5M13.5 3v10",
  eye: "M1.5 8S4 3.5 8 3.5 14.5 8 14.5 8 12 12.5 8 12.5 1.5 8 1.5 8zM8 7a1 1 0 1 0 0 2 1 1 0 0 0 0-2",
  dot: "M8 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8",
  right: "m6 4 4 4-4 4",
  down: "m4 6 4 4 4-4",
  up: "m4 10 4-4 4 4",
  target: "M8 3.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M8 1v4M8 11v4M1 8h4M11 8h4",
  keyboard: "M1.5 4h13v8h-13zM4 6.7h.1M6.7 6.7h.1M9.3 6.7h.1M12 6.7h.1M5.5 9.5h5",
  stopwatch: "M8 4a5 5 0 1 0 0 10A5 5 0 0 0 8 4M6.5 1.5h3M8 9l2-2",
  close: "m4 4 8 8M12 4l-8 8",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
