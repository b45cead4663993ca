import type { StepEnd } from "../../api/types";
import type { Series } from "../../lib/series";

const TITLES = { loss: "Loss", gradient_norm: "Gradient norm", parameter_norm: "Parameter norm" };

/** What can be plotted of a lead-up, on an axis of steps that runs on to the harm. */
export function measuresOf(steps: StepEnd[], harmStep: number) {
  // Step numbers can start again, and an axis cannot.
  const restart = steps.findLastIndex(({ step }, at) => step <= (steps[at - 1]?.step ?? -1));
  const shown = steps.slice(Math.max(restart, 0));
  const x = shown.map(({ step }) => step);
  if (harmStep > (x.at(-1) ?? harmStep)) x.push(harmStep);
  const measures = Object.entries(TITLES).map(([field, title]) => {
    // A compiled step's norms are taken only now and then.
    const values: Series = x.map((_, at) => shown[at]?.[field as keyof typeof TITLES] ?? undefined);
    return { title, values };
  });
  return {
    x,
    measures: measures.filter(({ values }) => values.some((value) => value !== undefined)),
  };
}
