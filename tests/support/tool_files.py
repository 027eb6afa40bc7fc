"""Builders for small files in other tools' formats."""

import io
import json
import zipfile


def make_deepeval_case(name, query, answer, **scores):
    """Return a DeepEval test case. Each of `scores` is a number that passes at 0.5 or more, or a complete
    `metricsData` entry.
    """
    metrics = [
        {"name": metric, "threshold": 0.5}
        | (score if isinstance(score, dict) else {"score": score, "success": score >= 0.5})
        for metric, score in scores.items()
    ]
    success = all(metric["success"] for metric in metrics)
    return {"name": name, "input": query, "actualOutput": answer, "success": success, "metricsData": metrics}


def make_deepeval_run(*cases, conversations=()):
    return {"testCases": list(cases), "conversationalTestCases": list(conversations), "metricsScores": []}


def make_promptfoo_result(
    variables, output, score=1, provider="support-bot", prompt="{{question}}", **fields
):
    passed = score >= 0.5
    return {
        "provider": {"id": "file://provider.js", "label": provider},
        "prompt": {"raw": "rendered", "label": prompt},
        "vars": variables,
        "testCase": {"vars": variables},
        "response": {"output": output},
        "success": passed,
        "score": score,
        "failureReason": 0 if passed else 1,
        "gradingResult": {"pass": passed, "score": score, "componentResults": []},
        "latencyMs": 20,
        **({} if passed else {"error": "Expected output to equal something else"}),
        **fields,
    }


def make_promptfoo_output(*results):
    return {"evalId": "eval-1", "results": {"version": 3, "results": list(results)}, "config": {}}


def make_inspect_sample(sample_id, query, answer, epoch=1, **values):
    return {
        "id": sample_id,
        "epoch": epoch,
        "input": query,
        "target": "right",
        "output": {"choices": [{"message": {"role": "assistant", "content": answer}}]},
        "scores": {scorer: {"value": value} for scorer, value in values.items()},
    }


def make_inspect_log(*samples, **header):
    return {"version": 2, "status": "success", "eval": {"task": "rag"}, **header, "samples": list(samples)}


def make_inspect_archive(log):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_ZSTANDARD) as archive:
        for sample in log["samples"]:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
        archive.writestr("header.json", json.dumps({key: log[key] for key in log if key != "samples"}))
    return content.getvalue()


def make_squad_dataset(*questions):
    """Return a SQuAD dataset. Each of `questions` is a tuple of ID, text and answers."""
    qas = [
        {"id": question_id, "question": question, "answers": [{"text": answer} for answer in answers]}
        for question_id, question, answers in questions
    ]
    return {"version": "1.1", "data": [{"title": "T", "paragraphs": [{"context": "A passage.", "qas": qas}]}]}
