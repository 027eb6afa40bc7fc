// Finds the spans to highlight: the words that differ between two answers, and quotes in a passage.

// The diff takes time and memory proportional to the product of the two word counts.
const MAX_DIFF_CELLS = 9_000_000;
const MIN_SIMILARITY = 0.3;
const MIN_QUOTE_OVERLAP = 16;
const wordSegmenter = new Intl.Segmenter(undefined, { granularity: "word" });

function splitWords(text) {
  const words = [];
  for (const { segment, index } of wordSegmenter.segment(text)) {
    if (segment.trim()) words.push({ word: segment, span: [index, index + segment.length] });
  }
  return words;
}

/** Return the spans of each text that are outside a longest common subsequence of their words. */
function diffWords(oldText, newText) {
  const [oldWords, newWords] = [splitWords(oldText), splitWords(newText)];
  const totalCount = oldWords.length + newWords.length;
  while (oldWords.length && oldWords.at(-1).word === newWords.at(-1)?.word) (oldWords.pop(), newWords.pop());
  let start = 0;
  while (start < oldWords.length && oldWords[start].word === newWords[start]?.word) start++;
  const [left, right] = [oldWords.slice(start), newWords.slice(start)];
  if (left.length * right.length > MAX_DIFF_CELLS) return [[], []];

  const lengths = Array.from({ length: left.length + 1 }, () => new Uint16Array(right.length + 1));
  for (let i = left.length - 1; i >= 0; i--) {
    for (let j = right.length - 1; j >= 0; j--) {
      const isEqual = left[i].word === right[j].word;
      lengths[i][j] = isEqual ? lengths[i + 1][j + 1] + 1 : Math.max(lengths[i + 1][j], lengths[i][j + 1]);
    }
  }
  const [removed, added] = [[], []];
  for (let i = 0, j = 0; i < left.length || j < right.length;) {
    if (left[i]?.word === right[j]?.word) (i++, j++);
    else if (i < left.length && lengths[i + 1][j] === lengths[i][j]) removed.push(left[i++].span);
    else added.push(right[j++].span);
  }
  // In unrelated answers, the words that happen to match would only fragment the highlight.
  if (1 - (removed.length + added.length) / totalCount >= MIN_SIMILARITY) return [removed, added];
  return [[[0, oldText.length]], [[0, newText.length]]];
}

/** Return the lower-case letters and digits of `text`, and the span of `text` that each one comes from. */
function compactText(text) {
  let characters = "";
  const spans = [];
  for (const match of text.matchAll(/[\p{L}\p{N}]/gu)) {
    const folded = match[0].normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
    characters += folded;
    while (spans.length < characters.length) spans.push([match.index, match.index + match[0].length]);
  }
  return { characters, spans };
}

/** Return the spans of `passage` that hold one of `quotes`, or the part of one that a chunk boundary left. */
function findQuotes(passage, quotes) {
  const { characters, spans } = compactText(passage);
  return quotes.flatMap((rawQuote) => {
    const quote = compactText(rawQuote).characters;
    const toSpans = (start, length) => [[spans[start][0], spans[start + length - 1][1]]];
    if (quote && characters.includes(quote)) return toSpans(characters.indexOf(quote), quote.length);
    if (characters.length >= MIN_QUOTE_OVERLAP && quote.includes(characters))
      return toSpans(0, characters.length);
    for (let length = Math.min(quote.length, characters.length); length >= MIN_QUOTE_OVERLAP; length--) {
      if (characters.endsWith(quote.slice(0, length))) return toSpans(characters.length - length, length);
      if (characters.startsWith(quote.slice(-length))) return toSpans(0, length);
    }
    return [];
  });
}

/** Return `text` as nodes, with `spans` in `tagName` elements. Spans with only whitespace between are merged. */
function highlightSpans(text, spans, tagName) {
  const mergedSpans = [];
  for (const [start, end] of spans.toSorted((first, second) => first[0] - second[0])) {
    const last = mergedSpans.at(-1);
    if (last && !text.slice(last[1], start).trim()) last[1] = Math.max(last[1], end);
    else mergedSpans.push([start, end]);
  }
  const nodes = mergedSpans.map(([start, end], index) => [
    text.slice(mergedSpans[index - 1]?.[1] ?? 0, start),
    createElement(tagName, {}, text.slice(start, end)),
  ]);
  return [nodes, text.slice(mergedSpans.at(-1)?.[1] ?? 0)];
}
