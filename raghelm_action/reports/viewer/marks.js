// The reviewer's marks and edits, and their storage. `contracts/marks.py` defines the file that they form.

const review = {
  id: null,
  marks: {},
  edits: {},
  unsaved: [],
  savedWhileLoading: [],
  isSaving: false,
  hasSaveError: false,
};

/** Trials with the same text share a key, so that a mark applies to all of them. */
function getMarkKey({ testCase, runIndex, trialIndex, turnIndex }) {
  const { trials } = testCase.runs[runIndex];
  const firstIndex = trials.findIndex((trial) => trial.call === trials[trialIndex].call);
  return JSON.stringify([testCase.id, runIndex, firstIndex, turnIndex]);
}

function parseMarkKey(key) {
  const [caseId, runIndex, trialIndex, turnIndex] = JSON.parse(key);
  return { testCase: data.casesById.get(caseId), runIndex, trialIndex, turnIndex };
}

function getMark(answer) {
  const emptyMark = { case_id: answer.testCase.id, verdict: null, comment: "", labels: {}, is_blind: false };
  return review.marks[getMarkKey(answer)] ?? emptyMark;
}

function updateMark(answer, changes) {
  review.marks[getMarkKey(answer)] = { ...getMark(answer), ...changes };
  saveRecord("marks", getMarkKey(answer));
}

function getEditKey(testCase, turnIndex, field) {
  return JSON.stringify([testCase.id, field === "known_failure" ? 0 : turnIndex, field]);
}

function getOriginalValue(testCase, turnIndex, field) {
  if (field === "known_failure") return testCase.known_failure;
  return findReferenceCall(testCase)?.turns[turnIndex]?.expected[field] ?? [];
}

function getEditedValue(testCase, turnIndex, field) {
  return (
    review.edits[getEditKey(testCase, turnIndex, field)]?.new ?? getOriginalValue(testCase, turnIndex, field)
  );
}

const hasChange = (edit) => edit !== undefined && JSON.stringify(edit.old) !== JSON.stringify(edit.new);

function updateEdit(testCase, turnIndex, field, value) {
  const key = getEditKey(testCase, turnIndex, field);
  review.edits[key] = {
    case_id: testCase.id,
    query: findReferenceCall(testCase).turns[turnIndex].query,
    turn: isConversation(testCase) ? turnIndex + 1 : null,
    field,
    old: getOriginalValue(testCase, turnIndex, field),
    new: value,
  };
  saveRecord("edits", key);
  // A saved mark includes the expected answer.
  for (const [markKey, mark] of Object.entries(review.marks)) {
    if (mark.case_id === testCase.id) saveRecord("marks", markKey);
  }
}

function listMarkedCaseIds() {
  const hasContent = (mark) =>
    mark.verdict || mark.comment || Object.values(mark.labels).some((label) => label !== null);
  const records = [
    ...Object.values(review.marks).filter(hasContent),
    ...Object.values(review.edits).filter(hasChange),
  ];
  return new Set(records.map((record) => record.case_id));
}

/** Return the columns of a calibration label for `answer`. One that it lacks is undefined. */
function buildInputs(answer) {
  const turn = getTurn(answer);
  const history = listPreviousMessages(getCall(answer), answer.turnIndex);
  const expectedAnswers = getEditedValue(answer.testCase, answer.turnIndex, "expected_answers");
  return {
    query: turn.query,
    answer: turn.answer,
    context: turn.contexts?.map((index) => data.texts[index]),
    expected_answer: expectedAnswers.length ? expectedAnswers : undefined,
    tool_calls: turn.tool_calls,
    rubric: turn.expected.rubric,
    history: history.length ? history : undefined,
  };
}

/** Return the judge's questions that apply to `answer`. */
function listQuestions(answer) {
  const inputs = getTurn(answer) ? buildInputs(answer) : {};
  return data.header.questions.filter(({ fields }) => fields.every((field) => inputs[field] !== undefined));
}

/** Only `correctness` asks whether the answer is right. A wrong answer may still be faithful or relevant. */
function getLabel(mark, metric) {
  return (
    (metric === "correctness" ? { right: true, wrong: false }[mark.verdict] : mark.labels[metric]) ?? null
  );
}

function isLabelled(answer) {
  const mark = getMark(answer);
  return (
    mark.verdict === "unsure" || listQuestions(answer).every(({ metric }) => getLabel(mark, metric) !== null)
  );
}

/** Return the mark at `key` with the text that it applies to. */
function serializeMark(key) {
  const [answer, mark] = [parseMarkKey(key), review.marks[key]];
  if (!answer.testCase || !getTurn(answer)) return mark;
  const sampleIndex = data.sample.indexOf(answer.testCase);
  return {
    ...mark,
    turn: isConversation(answer.testCase) ? answer.turnIndex + 1 : null,
    labels: Object.fromEntries(listQuestions(answer).map(({ metric }) => [metric, getLabel(mark, metric)])),
    inputs: buildInputs(answer),
    is_failing:
      answer.runIndex === answer.testCase.default_run ? answer.testCase.categories.includes("failing") : null,
    sample_index:
      sampleIndex >= 0 && getMarkKey(getSampledAnswer(answer.testCase)) === key ? sampleIndex : null,
  };
}

function serializeFile(markKeys, editKeys) {
  const file = {
    raghelm_marks: 1,
    config_path: data.header.config_path,
    review_id: review.id,
    saved_at: new Date().toISOString(),
    marks: Object.fromEntries(markKeys.map((key) => [key, serializeMark(key)])),
    edits: Object.fromEntries(editKeys.map((key) => [key, review.edits[key]])),
  };
  return JSON.stringify(file, (_, value) => (typeof value === "string" ? value.toWellFormed() : value), 1);
}

function downloadMarks() {
  const content = serializeFile(Object.keys(review.marks), Object.keys(review.edits));
  const href = URL.createObjectURL(new Blob([content], { type: "application/json" }));
  createElement("a", { href, download: `marks-${data.header.id}.json` }).click();
}

const getStoragePrefix = () => `raghelm ${data.header.id} `;

/** Load the marks from the server's file, or else from the browser's storage, which has an item for each. */
function loadReview() {
  const savedFile = data.header.saved_marks;
  if (savedFile)
    return Object.assign(review, { id: savedFile.review_id, marks: savedFile.marks, edits: savedFile.edits });
  review.id ??= crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
  try {
    review.id = localStorage[`${getStoragePrefix()}id`] ??= review.id;
    for (const kind of ["marks", "edits"]) {
      const prefix = `${getStoragePrefix()}${kind} `;
      for (const name of Object.keys(localStorage).filter((name) => name.startsWith(prefix))) {
        review[kind][name.slice(prefix.length)] = JSON.parse(localStorage[name]);
      }
    }
  } catch {
    review.hasSaveError = true;
  }
}

function saveRecord(kind, key) {
  review.unsaved.push({ kind, key });
  if (!data.isComplete) review.savedWhileLoading.push([kind, key]);
  flushRecords();
}

/** Save the changed records, one request at a time so that they arrive in order. Failed ones stay queued. */
async function flushRecords() {
  if (review.isSaving || !review.unsaved.length) return;
  const records = review.unsaved.splice(0);
  const listKeys = (kind) => records.filter((record) => record.kind === kind).map((record) => record.key);
  review.isSaving = true;
  try {
    if (data.header.saved_marks) {
      const body = serializeFile(listKeys("marks"), listKeys("edits"));
      const response = await fetch(location.pathname, { method: "POST", body });
      if (!response.ok) throw new Error(`HTTP ${response.status}`);
    } else {
      for (const { kind, key } of records)
        localStorage[`${getStoragePrefix()}${kind} ${key}`] = JSON.stringify(review[kind][key]);
    }
    review.hasSaveError = false;
  } catch {
    review.unsaved.unshift(...records);
    review.hasSaveError = true;
  }
  review.isSaving = false;
  if (!review.hasSaveError) flushRecords();
  renderSaveStatus();
}
