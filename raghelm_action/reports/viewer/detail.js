// Renders the selected case: its question and expectations, then each run's answer side by side.

const CATEGORY_LABELS = { worse: "Got worse", failing: "Failing", flaky: "Flaky", better: "Improved" };
const FIELD_LABELS = {
  expected_answers: "Expected answer",
  contains: "Must contain",
  contains_any: "Must contain one of",
  not_contains: "Must not contain",
  relevant_text: "Expected quote",
  relevant_ids: "Expected source",
};
const EDITABLE_FIELDS = ["expected_answers", "contains", "contains_any", "not_contains"];
const SOURCE_FIELDS = ["relevant_ids", "relevant_text"];

const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const formatFieldLabel = (field) => FIELD_LABELS[field] ?? capitalize(field.replaceAll("_", " "));
const createBadge = (className, text) => createElement(`span.badge.${className}`, {}, text);
const listRelevantIds = (turn) =>
  Object.entries(turn?.expected.relevant_ids ?? {}).flatMap(([id, grade]) => (grade > 0 ? [id] : []));

function renderDetail() {
  const { testCase } = selection;
  if (!testCase) return renderChildren(getElement("detail"), createToolbar(), createEmptyMessage("div"));
  const answers = listDisplayedAnswers();
  const call = getTurn(getSelectedAnswer()) ? getCall(getSelectedAnswer()) : findReferenceCall(testCase);
  const turn = findReferenceCall(testCase)?.turns[selection.turnIndex];
  renderChildren(
    getElement("detail"),
    createToolbar(),
    call && createConversation(call),
    createText("h2.query", turn?.query || testCase.id),
    !isBlind() && testCase.note?.reason && createText("p.cause", `${capitalize(testCase.note.reason)}.`),
    turn &&
      createExpectations(
        turn,
        [...EDITABLE_FIELDS, ...Object.keys(turn.expected)].filter((field) => !SOURCE_FIELDS.includes(field)),
      ),
    createElement(
      "div.columns",
      {},
      answers.map((answer) => createAnswerCard(answer, answers)),
    ),
    !isBlind() && createSection("The judge's reasons", answers, createJudgeNotes),
    createSection("Tool calls", answers, createToolCalls),
    createSection("Passages", answers, createPassages, turn && createExpectations(turn, SOURCE_FIELDS)),
  );
}

function createToolbar() {
  const { testCase } = selection;
  const index = listing.cases.indexOf(testCase);
  const knownFailure = testCase && getEditedValue(testCase, 0, "known_failure");
  return createElement(
    "div.toolbar",
    {},
    createButton("show-list", "‹ List", () => showList(true), { className: "narrow-only" }),
    testCase && [
      createElement(
        "div.identity",
        {},
        !isBlind() && testCase.categories.map((name) => createBadge(name, CATEGORY_LABELS[name])),
        !isBlind() && knownFailure && createBadge("flaky", "Known failure"),
        createText(
          "span",
          [testCase.id, [testCase.file, testCase.line].filter(Boolean).join(":")].filter(Boolean).join(" · "),
        ),
        testCase.tags.map((tag) => createBadge("tag", tag)),
      ),
      createElement("span", { id: "position" }, formatPosition(index)),
      createButton("previous", "Previous", () => stepCase(-1), { shortcut: "k" }),
      createButton("next", "Next", () => stepCase(1), { shortcut: "j" }),
    ],
  );
}

function formatPosition(index) {
  return index < 0 ? "" : `${formatNumber(index + 1)} of ${formatNumber(listing.cases.length)}`;
}

function createConversation(call) {
  const turnButtons = findReferenceCall(selection.testCase)?.turns.map((_, turnIndex) =>
    createButton(`turn-${turnIndex}`, `Turn ${turnIndex + 1}`, () => updateSelection({ turnIndex }), {
      isPressed: turnIndex === selection.turnIndex,
    }),
  );
  return [
    !isBlind() &&
      turnButtons?.length > 1 &&
      createElement("div.segments", { role: "group", "aria-label": "Turns" }, turnButtons),
    listPreviousMessages(call, selection.turnIndex).map(({ role, content }) =>
      createElement(
        "div.message",
        { "data-role": role },
        createElement("b", {}, capitalize(role)),
        createText("p", content),
      ),
    ),
  ];
}

function createExpectations(turn, fields) {
  const { testCase, turnIndex } = selection;
  const rows = [...new Set(fields)].map((field) => {
    let values = turn.expected[field] ?? [];
    if (field === "relevant_ids") values = listRelevantIds(turn);
    if (field === "close_to") values = `${values[0]} ± ${values[1]}`;
    if (field === "expected_tools")
      values = values.length ? values.map((call) => formatToolCall(...call)) : "None";
    const edit = review.edits[getEditKey(testCase, turnIndex, field)];
    const items = hasChange(edit)
      ? [
          ...edit.old.map((text) => createElement("del", {}, text)),
          ...edit.new.map((text) => createElement("ins", {}, text)),
        ]
      : [values].flat(2).map(formatValue);
    return (
      items.length && [
        createElement("dt", {}, formatFieldLabel(field)),
        createElement(
          "dd",
          {},
          items.map((item) => createText("p", item)),
        ),
      ]
    );
  });
  return rows.some(Boolean) && createElement("dl.expectations", {}, rows);
}

/** Return the text of `answer` with its differences marked. The first run is compared with the selected one. */
function createAnswerText(answer, answers) {
  const run = answer.testCase.runs[answer.runIndex];
  const [trial, turn] = [run.trials[answer.trialIndex], getTurn(answer)];
  if (turn?.error || (!turn && trial.error)) return createText("p.error.code", turn?.error ?? trial.error);
  if (!turn?.answer) {
    let message = trial.is_mismatched
      ? "The saved text does not match the evidence."
      : "The text is not available.";
    if (turn) message = "No answer.";
    else if (getCall(answer)) message = "The conversation ended before this turn.";
    return createElement("p.missing", {}, message);
  }
  const isFirst = answer === answers[0];
  const selectedOther = answers.slice(1).find(({ runIndex }) => runIndex === selection.runIndex);
  const other = isFirst ? (selectedOther ?? answers[1]) : answers[0];
  const otherText = other && getTurn(other)?.answer;
  if (!otherText) return createText("p.answer", turn.answer);
  const spans = isFirst ? diffWords(turn.answer, otherText)[0] : diffWords(otherText, turn.answer)[1];
  return createText("p.answer", highlightSpans(turn.answer, spans, isFirst ? "del" : "ins"));
}

function createAnswerCard(answer, answers) {
  const { testCase, runIndex, trialIndex, turnIndex } = answer;
  const run = testCase.runs[runIndex];
  const [trial, turn, mark] = [run.trials[trialIndex], getTurn(answer), getMark(answer)];
  const name = isBlind() ? "Answer" : data.header.runs[runIndex];
  const isSelected = runIndex === selection.runIndex;
  // The buttons show the score that the case is listed for, if the trials differ in it.
  const trialScores = run.trials.map(({ error, scores }) =>
    error ? "error" : scores[testCase.note?.metric],
  );
  const formatTrial = (number, score) =>
    `Pass ${number}${score && new Set(trialScores).size > 1 ? `: ${score}` : ""}`;
  const trialButtons = run.trials.map(({ number }, index) =>
    createButton(
      `trial-${runIndex}-${index}`,
      formatTrial(number, trialScores[index]),
      () => selectTrial(runIndex, index),
      {
        isPressed: index === trialIndex,
      },
    ),
  );
  const scores = Object.entries(trial.turn_scores?.[turnIndex] ?? trial.scores).map(([metric, score]) =>
    createElement(
      `li.${metric === testCase.note?.metric ? "notable" : ""}`,
      {},
      `${metric} `,
      createElement("b", {}, score),
    ),
  );
  return createElement(
    `section.card.${isSelected ? "selected" : ""}`,
    { "aria-label": name },
    createElement(
      "div.card-header",
      {},
      createElement(
        "h3",
        {},
        answers.length > 1
          ? createButton(`run-${runIndex}`, name, () => updateSelection({ runIndex }), {
              isPressed: isSelected,
            })
          : name,
      ),
      mark.verdict && createBadge(mark.verdict, `Marked ${mark.verdict}`),
      !isBlind() &&
        trialButtons.length > 1 &&
        createElement("div.segments", { role: "group", "aria-label": "Passes" }, trialButtons),
    ),
    run.is_edited && createElement("p.missing", {}, "The case has been edited since this run."),
    createAnswerText(answer, answers),
    turn?.citations?.length && createText("p.muted", `Cites ${turn.citations.join(", ")}`),
    turn?.reasoning &&
      createElement(
        "details",
        {},
        createElement("summary", {}, "Reasoning"),
        createText("p", turn.reasoning),
      ),
    mark.comment && createText("p.comment", mark.comment),
    !isBlind() && createElement("ul.scores", {}, scores),
  );
}

/** Return a section with the result of `createContent` for each of `answers`, or null if none has any. */
function createSection(title, answers, createContent, introduction) {
  const contents = answers.map((answer) => flattenChildren([createContent(answer)]));
  if (!introduction && !contents.some((content) => content.length)) return null;
  const columns = answers.map(({ runIndex }, index) =>
    createElement(
      `div.${runIndex === selection.runIndex ? "selected" : ""}`,
      {},
      answers.length > 1 && createElement("h4", {}, data.header.runs[runIndex]),
      contents[index].length ? contents[index] : createElement("p.missing", {}, "None."),
    ),
  );
  return createElement(
    "section",
    { "aria-label": title },
    createElement("h3", {}, title),
    introduction,
    createElement("div.columns", {}, columns),
  );
}

function createJudgeNotes({ testCase, runIndex, trialIndex }) {
  return Object.entries(testCase.runs[runIndex].trials[trialIndex].notes ?? {})
    .sort()
    .map(
      ([metric, note]) =>
        note && createElement("div.item", {}, createElement("b", {}, metric), createText("p", note)),
    );
}

const formatToolCall = (name, toolArguments) =>
  toolArguments == null ? name : `${name} ${formatValue(toolArguments)}`;

function createToolCalls(answer) {
  return getTurn(answer)?.tool_calls?.map((call) =>
    createText("p.item.code", formatToolCall(call.name, call.arguments)),
  );
}

/** Return the retrieved passages, followed by any other text that the model was given. */
function createPassages(answer) {
  const turn = getTurn(answer);
  if (!turn) return null;
  const [quotes, relevantIds] = [(turn.expected.relevant_text ?? []).flat(), listRelevantIds(turn)];
  const createPassage = (title, textIndex, isRelevant) => {
    const text = data.texts[textIndex] ?? "";
    const spans = findQuotes(text, quotes);
    return createElement(
      "div.item",
      {},
      createText("b", title),
      isRelevant && createBadge("better", "Expected source"),
      text && createText("p", highlightSpans(text, spans, "mark")),
    );
  };
  const retrievedTexts = new Set(turn.passages.map((passage) => passage[2]));
  return [
    turn.passages.map(([id, source, textIndex], index) =>
      createPassage(
        `${index + 1}. ${id ?? source ?? "Passage"}`,
        textIndex,
        relevantIds.includes(id) || relevantIds.includes(source),
      ),
    ),
    turn.contexts?.map(
      (textIndex, index) =>
        !retrievedTexts.has(textIndex) && createPassage(`Context ${index + 1}`, textIndex),
    ),
  ];
}
