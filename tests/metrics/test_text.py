"""Text normalization in the metrics that compare answers."""

from decimal import Decimal

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from raghelm_action.metrics.text import normalize_text, tokenize_texts
from tests.support.scoring import score_response

deterministic_settings = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("expected", "answer"),
    [
        *(
            ("2.5 mg", "25 mg"),
            ("3.40%", "34.0%"),
            ("-7", "7"),
            ("-$7", "$7"),
            ("3-12", "312"),
            ("3-12", "3 12"),
        ),
        *(("<65", ">65"), ("<65", "65"), ("<= 65", "< 65"), ("1/2", "12"), ("9:30", "930"), ("4,5", "45")),
        *(("10²", "102"), ("1½", "11/2"), ("1e-5", "1e5"), ("2*3", "23"), ("10^-3", "10^3"), (".5", "5")),
        *(("5%", "$5"), ("€5", "$5"), ("气温-5度", "气温5度"), ("3.14亿", "31.4亿"), ("1.2.3", "1.23")),
        *(("C++", "C#"), ("C#", "C"), ("O-", "O+"), ("A-", "A"), ("x < y", "x > y"), ("x != y", "x = y")),
        *(("Option A", "Option"), ("vitamin A deficiency", "vitamin deficiency"), ("A4", "4")),
        *(("A", ""), ("*", ""), ("A*", "A"), ("The", ""), ("?", ""), ("?", "!"), ("कि", "की")),
    ],
)
def test_answers_with_different_meaning_do_not_match(expected, answer):
    assert score_response("exact_match", answer, expected_answers=(expected,)) == 0
    assert score_response("f1", answer, expected_answers=(expected,)) < 1


@pytest.mark.parametrize(
    ("expected", "answer"),
    [
        *(("1,420", "1420.0"), ("0.5", ".50"), ("100000", "1,00,000"), ("-3", "−3"), ("2-10", "2 – 10")),
        *(
            ("≤ 5", "<=5"),
            ("2.5 mg", "2.5mg"),
            ("-$7", "$-7"),
            ("٣٫٥", "3.5"),
            ("5 m²", "5 m2"),
            ("42", "42."),
        ),
        *(
            ("can't", "can’t"),
            ("Köln", "„Köln“"),
            ("दिल्ली", "दिल्ली।"),
            ("Hola", "¡Hola!"),
            ("İzmit", "izmit"),
        ),
        *(("Straße", "STRASSE"), ("café", "cafe\u0301"), ("2019年", "２０１９ 年。"), ("U.S.", "US")),
        *(
            ("the Broncos", "Broncos"),
            ("a dog", "dog"),
            ("Plan A", "**plan a**"),
            ("A", "a."),
            ("C#", "`c#`"),
        ),
        *(("e-mail", "email"), ("well-known", "well known"), ("?", "?")),
    ],
)
def test_answers_that_differ_only_in_typography_match(expected, answer):
    assert score_response("exact_match", answer, expected_answers=(expected,)) == 1
    assert score_response("f1", answer, expected_answers=(expected,)) == 1


def test_f1_tokenizes_by_word_and_unspaced_scripts_by_character():
    assert score_response(
        "f1", "about 30 working days", expected_answers=("never", "30 days")
    ) == pytest.approx(2 / 3)
    assert score_response("f1", "北京市", expected_answers=("北京",)) == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("phrase", "answer", "matches_as_required", "matches_as_banned"),
    [
        ("7 days", "Within 17 days.", False, False),
        ("7 days", "Within 1.7 days.", False, False),
        ("7 days", "17 days, or 7 days by air.", True, True),
        ("7 days", "Within 3-7 days.", False, True),
        ("7 days", "Step 1\n- 7 days", True, True),
        ("7 days", "(By air)—7 days", True, True),
        ("2 cups", "Add 1/2 cups.", False, True),
        ("$40", "It is $40.50.", False, False),
        ("$40", "It is $40.00.", True, True),
        ("$40", "It is $40,000.", False, False),
        ("$40", "It is -$40.", False, False),
        ("-5", "Pages 3-5", False, True),
        ("2024", "On 2024-03-15.", True, True),
        ("22", "[21,22,23]", True, True),
        ("refund", "Refunds", True, True),
        ("```json", "Here is json", False, False),
        ("**", "plain", False, False),
        ("**", "**bold**", True, True),
        ("user_id", "the **user\\_id**", True, True),
        ("30日", "３０ 日", True, True),
        ("20 €", "Es sind 20.000 €.", False, True),
        ("20000 €", "Es sind 20.000 €.", False, True),
        ("1250 kg", "Das Paket ist 1,250 kg schwer.", False, True),
        ("300 €", "Il est de 2 300 €.", False, True),
        ("2300 €", "Il est de 2\u202f300 €.", True, True),
        ("300 €", "Option 2\n300 €", True, True),
        ("123 4567", "Call 555 123 4567.", True, True),
        ("Node 2.1", "Use Node 2.10.", False, True),
        ("12.50", "It is $12.5.", True, True),
        ("12.5", "It is 12.50 EUR.", True, True),
        ("$5", "It is $5 million.", False, False),
        ("$5", "It is $5M.", False, False),
        ("5", "It is 5 km.", True, True),
        ("5 degrees", "It is minus 5 degrees.", False, True),
        ("$5", "You get the price minus $5.", True, True),
        ("三天", "需要十三天。", False, False),
        ("三十", "需要三十五天。", False, False),
        ("一定", "周一一定到。", True, True),
        ("three days", "It takes twenty-three days.", False, False),
        ("six", "It takes sixty days.", False, False),
        ("eligible", "You are ineligible.", False, True),
        ("refundable", "It is non-refundable.", False, True),
        ("you can", "You cannot return it.", False, True),
        ("you can", "You can’t return it.", False, True),
        ("it does", "It doesn't.", False, True),
        ("you can", "You can't today, but you can tomorrow.", True, True),
        ("versicherung", "Die Krankenversicherung zahlt.", True, True),
        ("no", "I do not know.", False, True),
        ("fee", "There are fees.", True, True),
    ],
)
def test_phrase_checks_respect_number_boundaries_and_markup(
    phrase, answer, matches_as_required, matches_as_banned
):
    assert score_response("contains", answer, contains=(phrase,)) == matches_as_required
    assert score_response("contains_any", answer, contains_any=("zebra", phrase)) == matches_as_required
    assert score_response("not_contains", answer, not_contains=(phrase,)) != matches_as_banned


def test_contains_respects_case_sensitive():
    assert score_response("contains", "**us**", contains=("US",), case_sensitive=True) == 0
    assert score_response("contains", "**US**", contains=("US",), case_sensitive=True) == 1


@st.composite
def draw_formatted_number(draw):
    """Draw a (value, text) pair.

    It has few digits, so two draws often differ only in decimal point or sign.
    """
    value = Decimal(draw(st.text("015", min_size=1, max_size=5))).scaleb(-draw(st.integers(0, 3)))
    text = format(value, draw(st.sampled_from(["f", ",f", ".4f"])))
    if value and draw(st.booleans()):
        return -value, draw(st.sampled_from("-−–")) + text
    return value, text


@pytest.mark.slow
@deterministic_settings
@given(
    draw_formatted_number(),
    draw_formatted_number(),
    st.sampled_from(["{}", "{}%", "${}", "about {} mg.", "是{}元"]),
)
def test_numbers_match_only_when_values_are_equal(expected_number, answer_number, template):
    are_equal, expected, answer = (
        expected_number[0] == answer_number[0],
        template.format(expected_number[1]),
        template.format(answer_number[1]),
    )
    assert score_response("exact_match", answer, expected_answers=(expected,)) == are_equal
    assert (score_response("f1", answer, expected_answers=(expected,)) == 1) == are_equal
    assert score_response("contains", answer, contains=(expected_number[1],)) == are_equal
    assert score_response("close_to", answer, close_to=(float(expected_number[0]), 0)) == are_equal


CHARACTER_VARIANTS = {
    " ": [" ", "  ", "\n", "\t", "\u00a0", "\u202f", "\u3000"],
    "-": "-‐‑–—−－",
    "'": "'’ʼ‘",
}


@st.composite
def draw_obfuscated_phrase(draw):
    words = draw(
        st.lists(st.from_regex(r"[a-z0-9éßi]{1,5}(['-][a-z]{1,3})?", fullmatch=True), min_size=1, max_size=3)
    )

    def obfuscate_character(char):
        full_width = chr(ord(char) + 0xFEE0) if char.isascii() else char
        variants = CHARACTER_VARIANTS.get(char) or [
            char,
            char.upper(),
            full_width,
            {"é": "e\u0301", "i": "İ"}.get(char, char),
        ]
        return draw(st.sampled_from(variants)) + draw(st.sampled_from(["", "", "\u200b", "\u00ad", "\u2060"]))

    delimiters = [draw(st.sampled_from(["", "*", "**", "***", "_", "__", "`", "~~"])) for _ in words]
    obfuscated_words = (
        delimiter + "".join(map(obfuscate_character, word)) + delimiter
        for word, delimiter in zip(words, delimiters, strict=True)
    )
    return " ".join(words), obfuscate_character(" ").join(obfuscated_words)


@pytest.mark.slow
@deterministic_settings
@given(draw_obfuscated_phrase(), st.sampled_from(["{}", "You get {}.", "“{}”", "- {}\n- more"]))
def test_not_contains_detects_obfuscated_phrases(phrases, template):
    phrase, obfuscated = phrases
    assert score_response("not_contains", template.format(obfuscated), not_contains=(phrase,)) == 0


@pytest.mark.slow
@deterministic_settings
@given(st.text())
def test_any_text_equals_and_contains_itself(text):
    assume(text.strip())
    assert score_response("exact_match", text, expected_answers=(text,)) == 1
    assert score_response("contains", text, contains=(text,)) == 1


@pytest.mark.slow
@deterministic_settings
@given(
    st.lists(st.sampled_from(["A", "a", "an", "the", "The.", "cat", "7", "7,", "a,"]), min_size=1).map(
        " ".join
    )
)
def test_simple_text_fast_path_equals_general_path(text):
    assert tokenize_texts([text]) == tokenize_texts([text + "\n"])
    assert normalize_text(text) == normalize_text(text + "\n")


def test_squad_metrics_reproduce_published_scores(project, data_directory):
    results = {"results": str(data_directory / "squad/predictions-v1.1/bert_ensemble.json")}
    project.write_config(results, suite={"cases": str(data_directory / "squad/dev-v1.1.json")})
    project.write_policy({"metric": "squad_em", "min": 0.8}, {"metric": "squad_f1", "min": 0.9})
    result = project.run_suite()
    assert [round(result.get_metric_value(name), 6) for name in ("squad_em", "squad_f1")] == [
        0.862062,
        0.921956,
    ]
    assert result.get_metric_value("f1") == pytest.approx(0.92, abs=0.01)


@pytest.mark.parametrize(
    ("phrase", "answer", "is_found"),
    [
        ("90,000", "She earns 90k.", True),
        ("$90,000", "She earns $90K.", True),
        ("90,000", "about $0.09m", True),
        ("90,000", "She earns 90 thousand", True),
        ("90,000", "Ninety thousand a year", True),
        ("90k", "She earns 90,000.", True),
        ("1,500,000", "It cost 1.5M", True),
        ("125,300", "one hundred and twenty-five thousand three hundred", True),
        ("14 days", "within fourteen days", True),
        ("fourteen days", "within 14 days", True),
        ("90,000", "She earns 190k.", False),
        ("90,000", "90 km, or 90 kg", False),
        ("20,000", "one hundred twenty thousand", False),
        ("5 mm", "5 m", False),
        ("1", "No one knows.", False),
    ],
)
def test_not_contains_finds_an_abbreviated_or_spelled_number(phrase, answer, is_found):
    assert score_response("not_contains", answer, not_contains=(phrase,)) == (not is_found)


@pytest.mark.parametrize(
    ("expected", "answer", "score"),
    [
        ("5 MW", "5 mW", 0),
        ("5mW", "5MW", 0),
        ("100 Mbps", "100 MBps", 0),
        ("2 GB", "2 **Gb**", 0),
        ("5 MW", "5 mw", 1),
        ("5 mg", "5 MG", 1),
        ("64 kB", "64 KB", 1),
        ("5 mW or 5 MW", "5 mW or 5 MW.", 1),
    ],
)
def test_units_that_differ_in_letter_case_do_not_match(expected, answer, score):
    assert score_response("exact_match", answer, expected_answers=(expected,)) == score
    assert score_response("contains", answer, contains=(expected,)) == score
