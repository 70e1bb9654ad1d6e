"""Read what users bring: tables, prompts, questions and their own modules."""
