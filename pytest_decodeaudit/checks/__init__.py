"""Judge measurements against limits and references, and record the findings."""
