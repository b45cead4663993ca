// The tab that is picked in each pane, by name.

import { saved } from "./saved";

export const leftTab = saved("left tab", "Ops");
export const middleTab = saved("middle tab", "Source");
export const drawerTab = saved("drawer tab", "Breakpoints and conditions");
