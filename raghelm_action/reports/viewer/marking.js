// The controls that mark the selected answer and edit its case. Every change is saved as it is made.

const VERDICTS = [
  { verdict: "right", label: "✓ Right", shortcut: "r" },
  { verdict: "wrong", label: "✗ Wrong", shortcut: "w" },
  { verdict: "unsure", label: "Unsure", shortcut: "u" },
];

const canMark = () => Boolean(selection.testCase && getTurn(getSelectedAnswer()));
const canEdit = () =>
  Boolean(selection.testCase && findReferenceCall(selection.testCase)?.turns[selection.turnIndex]);
const listExtraQuestions = () =>
  listQuestions(getSelectedAnswer()).filter(({ metric }) => metric !== "correctness");

function renderMarking() {
  const mark = canMark() && getMark(getSelectedAnswer());
  const isKnownFailure = canEdit() && Boolean(getEditedValue(selection.testCase, 0, "known_failure"));
  const verdictButtons = VERDICTS.map(({ verdict, label, shortcut }) =>
    createButton(verdict, label, () => toggleVerdict(verdict), {
      isPressed: mark.verdict === verdict,
      shortcut,
      className: verdict,
    }),
  );
  const subject =
    isBlind() || data.header.runs.length === 1 ? "This answer" : data.header.runs[selection.runIndex];
  renderChildren(
    getElement("marking"),
    mark &&
      createElement(
        "div.verdicts",
        { role: "group", "aria-label": "Verdict" },
        createText("span", subject),
        verdictButtons,
        createButton("advance", "Next ›", () => stepCase(1), { className: "narrow-only" }),
      ),
    createElement(
      "div.actions",
      {},
      canEdit() && createButton("edit", "Correct expected", openExpectationEditor, { shortcut: "e" }),
      canEdit() &&
        !isBlind() &&
        createButton("known", "Known failure", openKnownFailureEditor, {
          isPressed: isKnownFailure,
          shortcut: "f",
        }),
      mark && createButton("comment", "Comment", openCommentEditor, { shortcut: "c" }),
    ),
    mark && listExtraQuestions().map((question, index) => createQuestion(question, index, mark)),
  );
}

function createQuestion({ metric, criterion }, index, mark) {
  const label = getLabel(mark, metric);
  const createChoice = (value, text, shortcut, className) =>
    createButton(`${text}-${index}`, text, () => setLabel(metric, label === value ? null : value), {
      isPressed: label === value,
      shortcut,
      className,
    });
  return createElement(
    "div.question",
    { role: "group", "aria-label": metric },
    createText("span", `Is it true that ${criterion}?`),
    createChoice(true, "Yes", "y", "right"),
    createChoice(false, "No", "n", "wrong"),
  );
}

function markSelectedAnswer(changes) {
  updateMark(getSelectedAnswer(), { ...changes, ...(isBlind() && { is_blind: true }) });
  showList(false);
  render();
}

function toggleVerdict(verdict) {
  if (canMark())
    markSelectedAnswer({ verdict: getMark(getSelectedAnswer()).verdict === verdict ? null : verdict });
}

function setLabel(metric, label) {
  markSelectedAnswer({ labels: { ...getMark(getSelectedAnswer()).labels, [metric]: label } });
}

/** Answer the first open question, or else change the answer to the last one. */
function answerNextQuestion(label) {
  const questions = canMark() ? listExtraQuestions() : [];
  const question =
    questions.find(({ metric }) => getLabel(getMark(getSelectedAnswer()), metric) === null) ??
    questions.at(-1);
  if (question) setLabel(question.metric, label);
}

function openEditor(title, description, ...controls) {
  const editor = getElement("editor");
  renderChildren(
    editor,
    createElement("h2", { id: "editor-title" }, title),
    createElement("p.muted", {}, description),
    controls,
    createButton("done", "Done", () => editor.close(), { shortcut: "Escape", className: "primary" }),
  );
  editor.showModal();
  const input = editor.querySelector("textarea");
  input.focus();
  input.setSelectionRange(input.value.length, input.value.length);
}

function createTextArea(label, value, onInput) {
  return createElement(
    "textarea",
    { "aria-label": label, dir: "auto", input: ({ target }) => onInput(target.value) },
    value,
  );
}

function openExpectationEditor() {
  if (!canEdit()) return;
  const { testCase, turnIndex } = selection;
  const presentFields = EDITABLE_FIELDS.filter(
    (field) => getOriginalValue(testCase, turnIndex, field).length,
  );
  const fieldsets = (presentFields.length ? presentFields : ["expected_answers"]).map((field) => {
    const label = formatFieldLabel(field);
    const saveInputs = () => {
      const texts = [...inputs.children].map((input) => input.value.trim());
      updateEdit(testCase, turnIndex, field, texts.filter(Boolean));
    };
    const createInput = (text) => createTextArea(label, text, saveInputs);
    const createInputs = (texts) => (texts.length ? texts : [""]).map(createInput);
    const inputs = createElement("div", {}, createInputs(getEditedValue(testCase, turnIndex, field)));
    const replaceInputs = (texts) => {
      inputs.replaceChildren(...createInputs(texts));
      saveInputs();
    };
    const answerText = field === "expected_answers" && getTurn(getSelectedAnswer())?.answer;
    return createElement(
      "fieldset",
      {},
      createElement("legend", {}, label),
      inputs,
      createButton("add", "Add another", () => inputs.appendChild(createInput("")).focus()),
      answerText && createButton("copy", "Use this answer", () => replaceInputs([answerText])),
      createButton("restore", "Undo changes", () =>
        replaceInputs(getOriginalValue(testCase, turnIndex, field)),
      ),
    );
  });
  openEditor("Correct what is expected", findReferenceCall(testCase).turns[turnIndex].query, fieldsets);
}

function openKnownFailureEditor() {
  if (!canEdit() || isBlind()) return;
  const { testCase, turnIndex } = selection;
  const setValue = (value) => updateEdit(testCase, turnIndex, "known_failure", value);
  const value = getEditedValue(testCase, turnIndex, "known_failure");
  if (!value) setValue(true);
  openEditor(
    "Marked as a known failure",
    "The case still runs, but no longer counts against a minimum or maximum. Say why, if you like.",
    createTextArea("Reason", typeof value === "string" ? value : "", (text) => setValue(text.trim() || true)),
    createButton("unmark", "Remove the mark", () => {
      setValue(false);
      getElement("editor").close();
    }),
  );
}

function openCommentEditor() {
  if (!canMark()) return;
  const answer = getSelectedAnswer();
  const input = createTextArea("Comment", getMark(answer).comment, (text) =>
    updateMark(answer, { comment: text.trim() }),
  );
  openEditor("Comment", "Whoever imports your marks will read this.", input);
}
