"""Detection of personal data, secrets and prompt injection phrases in text.

Every quantifier in the patterns is bounded or does not backtrack, so time is linear in the text's length.
"""
