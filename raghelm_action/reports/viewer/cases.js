// The data that the document supplies, and the queries on it. `workflows/view/page.py` defines its shape.

const data = { header: null, cases: [], casesById: new Map(), texts: [], sample: [], isComplete: false };

/** An answer is identified by `{ testCase, runIndex, trialIndex, turnIndex }`. */
function getCall({ testCase, runIndex, trialIndex }) {
  const run = testCase.runs[runIndex];
  return run?.calls[run.trials[trialIndex]?.call];
}

const getTurn = (answer) => getCall(answer)?.turns[answer.turnIndex];

/** Return the longest call that has the case's present text, or undefined if no run has any. */
function findReferenceCall(testCase) {
  const calls = testCase.runs.toReversed().flatMap((run) => (run && !run.is_edited ? run.calls : []));
  return calls.toSorted((first, second) => second.turns.length - first.turns.length)[0];
}

function isConversation(testCase) {
  return testCase.runs.at(-1).trials[0].turn_scores !== undefined;
}

/** Return the messages before the turn `turnIndex` of `call`. */
function listPreviousMessages(call, turnIndex) {
  const exchanges = call.turns.slice(0, turnIndex).flatMap((turn) => [
    { role: "user", content: turn.query },
    { role: "assistant", content: turn.answer ?? "" },
  ]);
  return [...call.history, ...exchanges];
}

/** Return the answer that represents `testCase` in the random sample. It does not depend on any score. */
function getSampledAnswer(testCase) {
  const answer = { testCase, runIndex: testCase.runs.length - 1, trialIndex: 0 };
  return { ...answer, turnIndex: testCase.sample_rank % (getCall(answer)?.turns.length ?? 1) };
}

function buildSample() {
  return data.cases
    .filter((testCase) => testCase.sample_rank !== null && listQuestions(getSampledAnswer(testCase)).length)
    .sort((first, second) => first.sample_rank - second.sample_rank);
}

const foldText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

function getSearchText(testCase) {
  if (testCase.searchText === undefined) {
    const turns = testCase.runs.flatMap((run) => run?.calls ?? []).flatMap((call) => call.turns);
    const texts = turns.map((turn) => [turn.query, turn.answer, turn.error, Object.values(turn.expected)]);
    const strings = [testCase.id, testCase.tags, texts]
      .flat(Infinity)
      .filter((text) => typeof text === "string");
    testCase.searchText = foldText([...new Set(strings)].join("\n"));
  }
  return testCase.searchText;
}

function filterCases(listName, { search, gate, tag, cause }) {
  if (listName === "sample") return data.sample;
  const words = foldText(search).split(/\s+/).filter(Boolean);
  const markedIds = listMarkedCaseIds();
  return data.cases.filter(
    (testCase) =>
      (listName === "marked"
        ? markedIds.has(testCase.id)
        : [...testCase.categories, "all"].includes(listName)) &&
      (!gate || testCase.gates.includes(gate)) &&
      (!tag || testCase.tags.includes(tag)) &&
      (!cause || testCase.note?.cause === cause) &&
      words.every((word) => getSearchText(testCase).includes(word)),
  );
}
