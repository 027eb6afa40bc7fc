"""Versioned applications and their components: routes, knowledge bases, prompts and guardrails."""
