"""One engine that draws and rescores many completions of many prompts at once."""
