import { useSignal } from "@preact/signals";
import type { TargetedPointerEvent, TargetedWheelEvent } from "preact";
import { useRef } from "preact/hooks";
import { type Camera, type Point, panned, zoomed } from "./geometry";

// A hand that moves less than this many pixels meant to click.
const SLOP = 4;
const LINE_PIXELS = 20;

/** The camera is a signal, so that moving it draws no node again. */
export function useCamera() {
  const camera = useSignal<Camera>({ x: 0, y: 0, scale: 1 });
  const held = useRef<Point | null>(null);

  function onPointerDown({ button, isPrimary, clientX, clientY }: PointerEvent) {
    held.current = button < 2 && isPrimary ? { x: clientX, y: clientY } : null;
  }

  function onPointerMove(event: TargetedPointerEvent<HTMLElement>) {
    const { currentTarget, pointerId, clientX, clientY } = event;
    if (!event.buttons) held.current = null;
    if (!held.current || !event.isPrimary) return;
    const [x, y] = [clientX - held.current.x, clientY - held.current.y];
    if (!currentTarget.hasPointerCapture(pointerId)) {
      if (Math.hypot(x, y) < SLOP) return;
      // This also keeps the click at the end of a drag from reaching a node.
      currentTarget.setPointerCapture(pointerId);
    }
    held.current = { x: clientX, y: clientY };
    camera.value = panned(camera.value, x, y);
  }

  function onWheel(event: TargetedWheelEvent<HTMLElement>) {
    event.preventDefault();
    const unit = event.deltaMode ? LINE_PIXELS : 1;
    const [x, y] = [event.deltaX * unit, event.deltaY * unit];
    const { left, top } = event.currentTarget.getBoundingClientRect();
    const pointer = { x: event.clientX - left, y: event.clientY - top };
    // Some systems report Shift and the wheel as sideways. A pinch comes as Ctrl and small steps.
    if (event.shiftKey) camera.value = panned(camera.value, 0, -(y || x));
    else if (Math.abs(x) > Math.abs(y)) camera.value = panned(camera.value, -x, 0);
    else {
      const rate = event.ctrlKey && Math.abs(y) < 50 ? 0.01 : 0.002;
      camera.value = zoomed(camera.value, Math.exp(-y * rate), pointer);
    }
  }

  return { camera, gestures: { onPointerDown, onPointerMove, onWheel } };
}
