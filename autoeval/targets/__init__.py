"""Targets turn prompts into responses: vLLM, transformers, a server, or recorded answers."""
