import { control, middleTab, saved } from "../../store";

/** As typed. The server says what is wrong with it. */
export const stepsToProfile = saved("steps to profile", "5");

export function startProfile() {
  middleTab.value = "Profile";
  return control({ action: "profile", steps: Number(stepsToProfile.value) });
}
