// The page's state, its lists of cases, and its keyboard shortcuts.

const LIST_LABELS = { ...CATEGORY_LABELS, all: "All", marked: "Marked", sample: "Random sample" };
const CAUSE_LABELS = {
  error: "Error",
  lost_evidence: "Lost its evidence",
  missing_evidence: "Incomplete retrieval",
  wrong_answer: "Wrong answer",
  declined: "Declined",
};
const FILTER_IDS = ["search", "gate", "tag", "cause"];
const LIST_PAGE_SIZE = 100;

// `pendingCaseId` is the case in the URL, until it has loaded or the reviewer selects another.
const listing = { name: "all", cases: [], pageIndex: 0, pendingCaseId: null };
const selection = { testCase: null, runIndex: 0, turnIndex: 0, trialIndexes: [] };
const filterValues = { gate: new Set(), tag: new Set(), cause: new Set() };

/** The random sample hides scores and other runs, which would influence the reviewer's labels. */
const isBlind = () => listing.name === "sample";

function getAnswer(runIndex) {
  const { testCase, turnIndex, trialIndexes } = selection;
  return { testCase, runIndex, trialIndex: trialIndexes[runIndex], turnIndex };
}

const getSelectedAnswer = () => getAnswer(selection.runIndex);

function listDisplayedAnswers() {
  return isBlind()
    ? [getSelectedAnswer()]
    : selection.testCase.runs.flatMap((run, index) => (run ? [getAnswer(index)] : []));
}

function selectCase(testCase) {
  Object.assign(selection, { testCase });
  if (testCase) {
    const { runIndex, turnIndex } = isBlind()
      ? getSampledAnswer(testCase)
      : { runIndex: testCase.default_run, turnIndex: (testCase.note?.turn ?? 1) - 1 };
    const trialIndexes = testCase.runs.map((run) => (isBlind() ? 0 : run?.default_trial));
    Object.assign(selection, { runIndex, turnIndex, trialIndexes });
  }
  listing.pageIndex = Math.floor(Math.max(0, listing.cases.indexOf(testCase)) / LIST_PAGE_SIZE);
  render();
  getElement("detail").scrollTop = 0;
  getElement("cases").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

/** Select `testCase` on the reviewer's request, and keep it in the URL for a reload. */
function navigateTo(testCase) {
  listing.pendingCaseId = null;
  selectCase(testCase);
  history.replaceState(null, "", `#${new URLSearchParams({ list: listing.name, case: testCase?.id ?? "" })}`);
}

function stepCase(step) {
  const testCase = listing.cases[listing.cases.indexOf(selection.testCase) + step];
  if (testCase) navigateTo(testCase);
  showList(false);
}

function updateSelection(changes) {
  Object.assign(selection, changes);
  render();
}

function selectTrial(runIndex, trialIndex) {
  updateSelection({ trialIndexes: selection.trialIndexes.with(runIndex, trialIndex) });
}

/** On a narrow screen, display either the list or the selected case. */
function showList(isVisible) {
  document.body.classList.toggle("shows-list", isVisible);
}

function updateListedCases() {
  listing.cases = filterCases(
    listing.name,
    Object.fromEntries(FILTER_IDS.map((id) => [id, getElement(id).value])),
  );
}

function selectList(name) {
  listing.name = name;
  updateListedCases();
  const firstUnlabelled =
    isBlind() && listing.cases.find((testCase) => !isLabelled(getSampledAnswer(testCase)));
  navigateTo(firstUnlabelled || listing.cases[0]);
  // The sample's instructions are above its list.
  if (isBlind()) showList(true);
}

function countCasesByList() {
  const counts = { ...data.header.counts, marked: listMarkedCaseIds().size, sample: data.sample.length };
  return Object.keys(LIST_LABELS).flatMap((name) =>
    counts[name] || name === "marked" ? [[name, counts[name]]] : [],
  );
}

function render() {
  renderLists();
  renderDetail();
  renderMarking();
  renderSaveStatus();
}

function renderLists() {
  const buttons = countCasesByList().map(([name, count]) =>
    createButton(
      name,
      [`${LIST_LABELS[name]} `, createElement("span.count", {}, formatNumber(count))],
      () => selectList(name),
      {
        isPressed: name === listing.name,
      },
    ),
  );
  renderChildren(getElement("lists"), buttons);
  getElement("filters").hidden = isBlind();
  getElement("sample-progress").hidden = !isBlind();
  if (isBlind()) {
    const labelledCount = [...data.sample, null].findIndex(
      (testCase) => !testCase || !isLabelled(getSampledAnswer(testCase)),
    );
    getElement("sample-progress").textContent =
      `${labelledCount} of ${data.sample.length} done. These marks measure the automatic judge, so its scores are hidden. ` +
      "Go in order, and choose Unsure instead of skipping. You can stop at any point.";
  }
  const start = listing.pageIndex * LIST_PAGE_SIZE;
  const createPageButton = (step, label) =>
    createElement(
      "li.paging",
      {},
      createButton(label, label, () => navigateTo(listing.cases[start + step * LIST_PAGE_SIZE])),
    );
  const markedIds = listMarkedCaseIds();
  renderChildren(
    getElement("cases"),
    start > 0 && createPageButton(-1, "Earlier cases"),
    listing.cases
      .slice(start, start + LIST_PAGE_SIZE)
      .map((testCase, index) => createListItem(testCase, index, markedIds)),
    start + LIST_PAGE_SIZE < listing.cases.length && createPageButton(1, "Later cases"),
    !listing.cases.length && createEmptyMessage("li"),
  );
}

function createEmptyMessage(tagName) {
  if (!data.isComplete) return createElement(`${tagName}.empty`, {}, "Loading…");
  const button =
    listing.name !== "all" && createButton("list-all", "Look in all cases", () => selectList("all"));
  return createElement(`${tagName}.empty`, {}, createElement("p", {}, "No case matches."), button);
}

function createListItem(testCase, index, markedIds) {
  const runIndex = testCase.default_run;
  const defaultAnswer = {
    testCase,
    runIndex,
    trialIndex: testCase.runs[runIndex].default_trial,
    turnIndex: (testCase.note?.turn ?? 1) - 1,
  };
  const answer = isBlind() ? getSampledAnswer(testCase) : defaultAnswer;
  const { verdict } = getMark(answer);
  const isMarked = isBlind() ? isLabelled(answer) : markedIds.has(testCase.id);
  const isCurrent = testCase === selection.testCase;
  const cause = !isBlind() && CAUSE_LABELS[testCase.note?.cause];
  const button = createElement(
    "button",
    {
      "data-name": `case-${index}`,
      "aria-current": isCurrent ? true : null,
      // Only the current item is a tab stop. The shortcuts reach the others.
      tabindex: isCurrent ? 0 : -1,
      click: () => {
        navigateTo(testCase);
        showList(false);
      },
    },
    createText("span.title", findReferenceCall(testCase)?.turns[answer.turnIndex]?.query || testCase.id),
    createElement("span.muted", {}, [testCase.id, cause].filter(Boolean).join(" · ")),
    (verdict || isMarked) && createBadge(verdict ?? "unsure", capitalize(verdict ?? "marked")),
  );
  return createElement("li", {}, button);
}

function renderSaveStatus() {
  const [status, markedCount] = [getElement("save-status"), listMarkedCaseIds().size];
  const progress = review.isSaving ? "saving…" : "saved";
  const summary = markedCount ? `${formatNumber(markedCount)} marked, ${progress}` : "";
  status.className = review.hasSaveError ? "error" : "";
  status.textContent = review.hasSaveError ? "Cannot save. Download your marks before you leave." : summary;
  getElement("download").disabled =
    !data.isComplete || !(Object.keys(review.marks).length + Object.keys(review.edits).length);
}

function loadHeader(header) {
  data.header = header;
  loadReview();
  if (header.decision)
    renderChildren(getElement("decision"), createBadge(header.decision, capitalize(header.decision)));
  getElement("reason").textContent = getElement("reason").title = header.reason;
  const parameters = new URLSearchParams(location.hash.slice(1));
  const defaultName = ["worse", "failing", "all"].find((name) => header.counts[name]);
  listing.name = Object.hasOwn(LIST_LABELS, parameters.get("list")) ? parameters.get("list") : defaultName;
  listing.pendingCaseId = parameters.get("case");
}

function loadCases({ cases, texts }) {
  for (const text of texts) data.texts.push(text);
  for (const testCase of cases) {
    data.cases.push(testCase);
    data.casesById.set(testCase.id, testCase);
    for (const gate of testCase.gates) filterValues.gate.add(gate);
    for (const tag of testCase.tags) filterValues.tag.add(tag);
    if (testCase.note?.cause) filterValues.cause.add(testCase.note.cause);
  }
  for (const [id, values] of Object.entries(filterValues)) {
    const select = getElement(id);
    const selectedValue = select.value;
    select.hidden = !values.size;
    if (select.length === values.size + 1) continue;
    select.length = 1;
    for (const value of [...values].sort())
      select.add(new Option(id === "cause" ? CAUSE_LABELS[value] : value, value));
    select.value = selectedValue;
  }
  data.isComplete = data.cases.length === data.header.counts.all;
  if (data.isComplete) {
    data.sample = buildSample();
    // A mark that was made while loading has no sample index yet.
    for (const record of review.savedWhileLoading) saveRecord(...record);
  }
}

/** Load the JSON in `element`. The document calls this for each part, as soon as that part has arrived. */
function loadData(element) {
  const part = JSON.parse(element.textContent);
  element.remove();
  if (data.header) loadCases(part);
  else loadHeader(part);
  updateListedCases();
  const pendingCase = listing.cases.find((testCase) => testCase.id === listing.pendingCaseId);
  if (pendingCase) return navigateTo(pendingCase);
  const isWaiting = listing.pendingCaseId && !data.isComplete;
  if (!selection.testCase) return selectCase(isWaiting ? null : listing.cases[0]);
  renderLists();
  renderSaveStatus();
  getElement("position").textContent = formatPosition(listing.cases.indexOf(selection.testCase));
}

function cycleSelection(key) {
  const { testCase, runIndex, turnIndex, trialIndexes } = selection;
  if (!testCase || isBlind()) return;
  if (key === "p")
    selectTrial(runIndex, (trialIndexes[runIndex] + 1) % testCase.runs[runIndex].trials.length);
  if (key === "t")
    updateSelection({ turnIndex: (turnIndex + 1) % (findReferenceCall(testCase)?.turns.length ?? 1) });
  if (key === "a") {
    const runIndexes = listDisplayedAnswers().map((answer) => answer.runIndex);
    updateSelection({ runIndex: runIndexes.find((index) => index > runIndex) ?? runIndexes[0] });
  }
}

function focusSearch() {
  if (isBlind()) selectList("all");
  showList(true);
  getElement("search").select();
}

const SHORTCUTS = {
  j: () => stepCase(1),
  k: () => stepCase(-1),
  arrowright: () => stepCase(1),
  arrowleft: () => stepCase(-1),
  ...Object.fromEntries(VERDICTS.map(({ verdict, shortcut }) => [shortcut, () => toggleVerdict(verdict)])),
  y: () => answerNextQuestion(true),
  n: () => answerNextQuestion(false),
  e: openExpectationEditor,
  f: openKnownFailureEditor,
  c: openCommentEditor,
  p: cycleSelection,
  t: cycleSelection,
  a: cycleSelection,
  d: () => getElement("download").click(),
  "/": focusSearch,
  "?": () => getElement("help").showModal(),
};

function handleKeyDown(event) {
  if (
    event.ctrlKey ||
    event.metaKey ||
    event.altKey ||
    event.isComposing ||
    document.querySelector("dialog[open]")
  )
    return;
  const key = event.key.toLowerCase();
  if (event.target.matches("input, select")) {
    if (key !== "escape" && !(key === "enter" && event.target.id === "search")) return;
    showList(false);
    getElement("detail").focus();
  } else if (/^[1-9]$/.test(key) && countCasesByList()[key - 1]) selectList(countCasesByList()[key - 1][0]);
  else if (Object.hasOwn(SHORTCUTS, key)) SHORTCUTS[key](key);
  else return;
  event.preventDefault();
}

document.addEventListener("keydown", handleKeyDown);
getElement("download").addEventListener("click", downloadMarks);
getElement("show-help").addEventListener("click", SHORTCUTS["?"]);
getElement("editor").addEventListener("close", render);
for (const id of FILTER_IDS) getElement(id).addEventListener("input", () => selectList(listing.name));
// The document ended early: its server stopped, or the file is truncated. The marks can still be downloaded.
document.addEventListener("DOMContentLoaded", () => {
  if (data.isComplete || !data.header) return;
  data.isComplete = true;
  const message = `Only ${formatNumber(data.cases.length)} cases loaded. Reload the page, or get the file again.`;
  document.querySelector("main").prepend(createElement("p.error.empty", { role: "alert" }, message));
  selectCase(selection.testCase ?? listing.cases[0]);
});
// Another tab of the same file changed a mark.
window.addEventListener("storage", () => {
  loadReview();
  render();
});
window.addEventListener("beforeunload", (event) => {
  if (review.isSaving || review.unsaved.length) event.preventDefault();
});
// The arrow keys and the space bar then scroll the case.
getElement("detail").focus();
