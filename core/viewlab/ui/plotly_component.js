// Updates the sibling Plotly chart in place, and sends the user's selections to Python.
// Streamlit recreates a chart whenever its figure changes, which flickers and resets the zoom.

// The state of each mounted component, by its parent element.
const instances = new WeakMap();

function addSelectionListeners(plot, instance) {
  // The last mousedown or touchstart in the plot area. Plotly also emits selection events for
  // programmatic updates, which have no such event and are ignored.
  let pointerEvent = {};
  const sendSelection = (points) => {
    const rows = points.map((point) => point.customdata);
    const isAdditive = Boolean(pointerEvent.shiftKey);
    // The timestamp makes a repeated selection of the same rows count as a change.
    instance.setStateValue("selection", { rows, isAdditive, timestamp: Date.now() });
    pointerEvent = {};
  };
  const handlePointerDown = (event) => {
    pointerEvent = event.target.closest(".draglayer") ? event : {};
    const isDoubleClick = pointerEvent.detail === 2;
    if (isDoubleClick && ["lasso", "select"].includes(plot.layout.dragmode)) {
      pointerEvent = {};
      sendSelection([]);
    }
  };
  plot.addEventListener("mousedown", handlePointerDown, true);
  plot.addEventListener("touchstart", handlePointerDown, true);
  plot.on("plotly_click", (event) => pointerEvent.type && sendSelection(event.points));
  plot.on("plotly_selected", (event) => {
    if (pointerEvent.type && (event?.lassoPoints || event?.range)) sendSelection(event.points);
  });
  plot.dataset.listening = ""; // page_overrides.html hides a selectable plot until this is set
}

function updatePlot(instance) {
  const plot = instance.container.querySelector(".js-plotly-plot");
  if (!plot?.on || (plot === instance.plot && instance.data === instance.appliedData)) return;
  if (plot !== instance.plot && instance.data.isSelectable) addSelectionListeners(plot, instance);
  Object.assign(instance, { plot, appliedData: instance.data });
  const { traceUpdate, layoutUpdate } = instance.data;
  const hasAttributeChanged = ([name, values]) =>
    plot.data.some((trace, i) => JSON.stringify(trace[name] ?? null) !== JSON.stringify(values[i]));
  const hasTitleChanged =
    "title.text" in layoutUpdate && layoutUpdate["title.text"] !== plot.layout.title.text;
  if (
    hasTitleChanged ||
    plot.layout.selections?.length ||
    Object.entries(traceUpdate).some(hasAttributeChanged)
  ) {
    window.Plotly.update(plot, traceUpdate, { ...layoutUpdate, selections: [] });
  }
}

export default function renderComponent({ data, parentElement, setStateValue }) {
  if (!instances.has(parentElement)) {
    const newInstance = { container: parentElement.closest("[data-testid=stVerticalBlock]") };
    newInstance.observer = new MutationObserver(() => updatePlot(newInstance));
    newInstance.observer.observe(newInstance.container, { childList: true, subtree: true });
    instances.set(parentElement, newInstance);
  }
  const instance = Object.assign(instances.get(parentElement), { data, setStateValue });
  updatePlot(instance);
  return () => {
    instance.observer.disconnect();
    instances.delete(parentElement);
  };
}
