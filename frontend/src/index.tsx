import "./styles/theme.css";
import "./styles/base.css";
import "./styles/layout.css";
import { render as mount } from "preact";
import { App } from "./App";
import { follow, pollForever } from "./store";
import { followTheme } from "./theme";

/** TensorBoard calls this in the plugin's iframe. */
export function render() {
  followTheme();
  follow();
  pollForever();
  const link = document.createElement("link");
  link.rel = "stylesheet";
  link.href = "static/index.css";
  // The lists measure themselves as they mount, so the styles must be there first.
  link.onload = link.onerror = () =>
    mount(<App />, document.body.appendChild(document.createElement("div")));
  document.head.append(link);
  // The shortcuts work only while this frame has the focus.
  window.focus();
}
