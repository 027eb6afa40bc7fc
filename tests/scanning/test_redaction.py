import pytest

from raghelm_action.scanning.redaction import is_publishable, redact_ids, redact_name

PUBLISHABLE_NAMES = [
    *("reset-password:chunk-12", "sk-learn-guide-chapter-12", "bypass=1", "DE905148259EA27FA49E2303EF2E0017"),
    *("d1", "leave#annual-leave", "4983", "1700000000000", "billing-faq", "password-reset", "auth/tokens.md"),
    *(
        "3f2b8c1e-9d4a-4f6b-8a7c-123456789012",
        "2024-03-15-120000",
        "section-3.2.1.4",
        "react@18.2.0",
        "key=3",
    ),
    *(
        "Annual Report (2023) final.pdf#page=4",
        "Über uns.md",
        "docs\\Q&A.DOCX",
        "logo@2x.png",
        "978-0-306-40615-7",
    ),
    *("https://example.com/help?lang=en&page=2#top", "s3://bucket/a.txt", "https://medium.com/@team/post"),
    *("https://example.com/Shared%20Documents/Plan%20for%20the%20next%20year.pdf", "https://de.example/Köln"),
]
REDACTED_NAMES = [
    *("password:hunter2hunter2", "db#pass=x", "jo@example.org.pdf", "mail/jo@example.org.json#2"),
    *("", "two words", "a\nb", "我的账户余额是多少", "please write to me at example.com", "x" * 161),
    *("my number is 536-22-1847.pdf", "user-536-22-1847", "4111111111111111", "card 4111 1111 1111 1111.txt"),
    *("jo@example.org", "users/jo@example.org/1", "https://example.com/u/jo%40example.org", "+14155552671"),
    *(
        "415-555-2671",
        "DE89370400440532013000",
        "https://jo:hunter2@example.com/a",
        "https://token@example.com",
    ),
    *("https://example.com/token=abc", "https://example.com/a?api_key=abc", "https://example.com/a?code=abc"),
    *("https://example.com/a?sv=1&sig=abc", "https://example.com/a?s=" + "Ab3" * 12, "ghp_" + "a1" * 18),
    *("https://example.com/search?q=am+i+ill", "https://example.com/ask/why%20am%20i%20so%20ill"),
    *(
        "https://example.com/find?term=divorce",
        "https://example.com/?divorce",
        "https://example.com/#q=divorce",
    ),
    *("https://example.com/ask/why+am+i+so+ill", "https://example.com/ask/为什么我的账户被冻结了"),
    *("results#query=divorce", "https://example.com/u/jo%2540example.org"),
]


@pytest.mark.parametrize("name", PUBLISHABLE_NAMES)
def test_publishable_names_are_not_redacted(name):
    assert redact_ids(["d0", name]) == ["d0", name] == ["d0", redact_name(name)]


@pytest.mark.parametrize("name", REDACTED_NAMES)
def test_prose_personal_data_and_credentials_are_hashed(name):
    assert redact_name(name).startswith("sha256:")
    assert redact_ids(["d0", name, "d2"]) == ["d0", redact_name(name), "d2"]


def test_phrase_within_max_words_is_publishable():
    assert is_publishable("Billing & payments", 3)
    assert is_publishable("退款", 3)
    assert all(is_publishable(tag, 5) for tag in ("账户与账单问题", "カスタマーサポート", "API 错误"))
    assert not any(
        is_publishable(tag, 5)
        for tag in ("李华的银行账户上个月被冻结了", "私の口座が先月から凍結されています")
    )
    assert not is_publishable("how do I pay", 3)
    assert not is_publishable("Is it free?", 3)
    assert not is_publishable("card 4111 1111 1111 1111", 5)
