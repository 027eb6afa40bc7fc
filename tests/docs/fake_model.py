"""A fake of the tutorial's model.

It has a fixed question for each sentence, and judges by substring match.
"""

import json

from tests.support.judging import make_verdicts, parse_judge_input
from tests.support.project import ROOT

_CASES = map(json.loads, (ROOT / "examples/handbook/cases.jsonl").read_bytes().splitlines())
QUESTIONS = {case["relevant_text"][0]: (case["query"], case["contains"][0]) for case in _CASES}
# Questions for the sentences that the example's cases do not cover.
_EXTRA_QUESTIONS = """\
Salaries go straight|Where do salaries go?|your bank account
Payslips are|Where do I find my payslips?|the people portal
You are enrolled|When am I enrolled in the pension?|automatically
You can change your own rate|How often can I change my pension rate?|once a quarter
Feedback should|What should feedback never wait for?|a form
Time spent learning|What does learning time count as?|work
Exam fees|How many exam attempts are paid for?|two
Both sides need|Who needs time to see if the job fits?|Both sides
Many of our best|Through whom did the best hires come?|a friend
Recruiters and|Who is not eligible for referrals?|Recruiters and hiring managers
The company repays|Who repays what I spend for work?|The company
Small purchases|Whose permission do small purchases need?|nobody's
People who buy|Whom do I ask for a card if I buy things often?|finance
Presents can|What can presents look like?|bribes
Record every gift|Where do I record a gift?|the hospitality register
Everyone earns|From when do I earn paid time off?|first day
The leave year|Which months does the leave year run?|January to December
Tell your manager|By when must I tell my manager that I am ill?|ten in the morning
This applies to birth|Does parental leave apply to adoption?|birth and adoption alike
Long service|What does long service earn?|a longer break
Your salary continues|At what rate does my salary continue on a sabbatical?|half
Keep every work|Where do I keep a work credential?|the password manager
Speed matters|What matters more than blame?|Speed
They will wipe|Will they lend me a spare laptop?|wipe it remotely
Attackers often|Who do attackers pose as?|a colleague or a courier
Customers trust|What do customers trust us with?|their records
The office is not|Is the office open to the public?|not open
Their host|Who stays with guests during the visit?|Their host
Book every journey|How do I book a journey?|the travel desk
Stay somewhere|What should the place where I stay be close to?|your meeting
You need not keep|Must I keep receipts for food?|need not
Use your own car|When may I use my own car?|public transport is impractical
We care about|What matters more than time at a desk?|results
Most roles|Where can most roles be done?|anywhere
You choose|Where do I choose my tools from?|the catalogue
Engineers take|Who looks after the service at night?|Engineers
"""
QUESTIONS |= {
    prefix: question_and_answer
    for line in _EXTRA_QUESTIONS.splitlines()
    for prefix, *question_and_answer in [line.split("|")]
}


def generate_reply(request):
    return (
        judge_items(parse_judge_input(request))
        if "response_format" in request
        else generate_question(request)
    )


def generate_question(request):
    prompt_fields = dict(line.split(": ", 1) for line in request["messages"][-1]["content"].splitlines())
    if "Name" in prompt_fields:
        return f"Q1: Who is in charge of the {prompt_fields['Name']} office?"
    question, answer = next(
        question_and_answer
        for prefix, question_and_answer in QUESTIONS.items()
        if prompt_fields["Text"].startswith(prefix)
    )
    return f"Q1: {question}\nA1: {answer}"


def judge_items(judge_input):
    def judge_item(item):
        if judge_input.keys().isdisjoint(("context", "expected_answer")):
            return "withholds" if "not know" in item else "answers"
        if "not know" in item:
            return "declines"
        if "context" in judge_input:
            return "supported" if item in " ".join(judge_input["context"]) else "unsupported"
        return "correct" if judge_input["expected_answer"][0].lower() in item.lower() else "incorrect"

    return make_verdicts(*map(judge_item, judge_input["items"].values()))
