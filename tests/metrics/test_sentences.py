import pytest

from raghelm_action.metrics.sentences import split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["Der Vertrag beginnt am 1. März.", "Er kostet ca. 20 Euro zzgl. Steuer.", "Das gilt z. B. hier."],
        ["La Sra. López paga aprox. 5 euros.", "¿Algo más?", "No."],
        ["M. Dupont paie env. 5 euros.", "C'est tout !"],
        [
            "Ask Dr. Lee in the U.S. office, e.g. by mail.",
            "It costs 5.",
            "The rest is due in 2030.",
            "Pay then.",
        ],
        ['He said "Go."', "It worked.[1]", "**Good.**", "It is 2.5 km."],
        ["1. It opens.", "It closes."],
        ["دفتر پیر کو کھلتا ہے۔", "کیا آپ آئیں گے؟", "شکریہ۔"],
        ["दुकान खुली है।", "आइए।"],
        ["店は開いています。", "「どうぞ！」", "以上。"],
        ["it is blue .", "it is big ."],
    ],
    ids=lambda sentences: ascii(sentences[0][:12]),
)
@pytest.mark.parametrize("separator", [" ", "\n"])
def test_split_sentences_restores_the_sentences_of_a_text(sentences, separator):
    assert split_sentences(separator.join(sentences)) == sentences
