"""A stored ranking can be compared with new labels, although its other ids are hashed."""

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.evidence.ranked_ids import RankedIdEncoder, format_id_pattern, mark_hash_opaque

KEY = HashKey.derive("first")
RANKING = ["unlabelled", "old", "a label that is prose"]


def encode_ranking():
    case = Case("c", "q", relevant_ids=dict.fromkeys(RANKING[1:], 1))
    return RankedIdEncoder(KEY, [case]).encode_ranking(RANKING)


def test_only_publishable_labels_are_spelled_out():
    assert [name for name in encode_ranking() if name in RANKING] == ["old"]


def test_new_labels_are_found_at_their_ranks():
    assert RankedIdEncoder(KEY).decode_ranking(encode_ranking(), RANKING) == RANKING


def test_ranking_under_another_key_is_not_decoded():
    converted_ids = list(map(mark_hash_opaque, encode_ranking()))
    assert RankedIdEncoder(HashKey.derive("second")).decode_ranking(converted_ids, RANKING) is None


def test_id_pattern_has_only_punctuation_and_a_label():
    assert format_id_pattern("/srv/Ann Lee/leave.md#工资_3", ["other", "leave.md"]) == "/x/x/leave.md#x"
